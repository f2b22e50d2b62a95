//! Finds what each column of a table holds, by its heading or by the user's `--column`.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    people::import::cells,
    text::{self, quoted},
};

/// A `--column`: a heading or a column's number, and what it holds.
#[derive(Clone)]
pub struct ColumnFlag {
    pub column: String,
    pub role: String,
}

pub fn column_flag(argument: &str) -> Result<ColumnFlag> {
    let (column, role) = argument.rsplit_once('=').context("write it as HEADING=WHAT, or NUMBER=WHAT")?;
    Ok(ColumnFlag { column: column.trim().into(), role: role.trim().into() })
}

/// Returns only the letters and digits of a heading, in lower case. So `花费（元）` and `花费(元)` are the same.
pub fn plain(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Each role's name, and the plain headings that stand for it, from the likeliest.
pub type Roles = [(&'static str, &'static [&'static str])];

pub fn is_known(roles: &Roles, heading: &str) -> bool {
    let heading = plain(heading);
    roles.iter().any(|(_, headings)| headings.contains(&&*heading))
}

/// Returns the role that a flag gives the column at this position, if one does.
pub fn flagged<'a>(flags: &'a [ColumnFlag], header: &[&str], position: usize) -> Option<&'a str> {
    let names =
        |flag: &&ColumnFlag| plain(&flag.column) == plain(header[position]) || flag.column.parse() == Ok(position + 1);
    flags.iter().find(names).map(|flag| flag.role.as_str())
}

/// Returns the position of the column that has a role. Of several known headings the likeliest wins.
pub fn find(roles: &Roles, role: &str, flags: &[ColumnFlag], header: &[&str]) -> Result<Option<usize>> {
    let positions = || 0..header.len();
    let mut found = Vec::from_iter(positions().filter(|&it| flagged(flags, header, it) == Some(role)));
    for known in roles.iter().filter(|(name, _)| *name == role).flat_map(|(_, headings)| *headings) {
        if found.is_empty() {
            found.extend(positions().filter(|&it| plain(header[it]) == *known && flagged(flags, header, it).is_none()));
        }
    }
    if let [first, second, ..] = found[..] {
        bail!("columns {} and {} both have the {role}; give one --column {}=ignore", first + 1, second + 1, second + 1);
    }
    Ok(found.pop())
}

/// Checks that each flag has a role that exists. `others` are the roles that have no headings of their own.
pub fn check_flags<'a>(roles: &Roles, others: impl Iterator<Item = &'a str>, flags: &[ColumnFlag]) -> Result<()> {
    let known = Vec::from_iter(others.chain(roles.iter().map(|&(name, _)| name as &str)).chain(["ignore"]));
    match flags.iter().find(|flag| !known.contains(&&*flag.role)) {
        Some(flag) => bail!("in --column: {}", text::unknown("role", &flag.role, known)),
        None => Ok(()),
    }
}

/// Fails if a row has a value past the header's last column. Its other cells may then be in the wrong columns.
pub fn check_width(row: &[&str], width: usize) -> Result<()> {
    let extra = row.iter().skip(width).find(|cell| !cell.is_empty());
    extra.map_or(Ok(()), |cell| {
        bail!("{} is beyond the last column; a cell that holds the delimiter needs quotes", quoted(cell))
    })
}

/// Reads an amount of yuan or of fen, as fen. Returns `None` if the cell is empty.
pub fn fen(cell: &str, is_yuan: bool) -> Result<Option<f64>> {
    let number = cells::number(cell).map_err(|error| anyhow::anyhow!("{} {error}", quoted(cell)))?;
    ensure!(!cell.contains(['%', '$', '€', '£']), "{} is not an amount of yuan or fen", quoted(cell));
    ensure!(
        is_yuan || number.is_none_or(|it| it.fract() == 0.0),
        "{} is not a whole number of fen; is it yuan?",
        quoted(cell)
    );
    Ok(number.map(|number| if is_yuan { number * 100.0 } else { number }))
}

/// Returns true if the cell is a word for the sum of the other rows, such as `合计` or `总计：12条`.
pub fn is_total(cell: &str) -> bool {
    const WORDS: [&str; 8] = ["总计", "合计", "汇总", "总和", "全部", "total", "totals", "grandtotal"];
    let cell = plain(cell);
    let is_count = |rest: &str| rest.is_empty() || rest.starts_with('共') || rest.ends_with(['条', '项', '行']);
    WORDS.iter().any(|word| cell.strip_prefix(word).is_some_and(is_count))
}

/// Fails if a flag names no column of the header, or if the header has data in one of these columns.
pub fn check_header(flags: &[ColumnFlag], header: &[&str], mut positions: impl Iterator<Item = usize>) -> Result<()> {
    let has_data = positions.any(|position| header[position].starts_with(|c: char| c.is_ascii_digit()));
    ensure!(!has_data, "the first row has data, and would be lost; give the table a header");
    for flag in flags.iter().filter(|flag| flag.role != "ignore") {
        let is_found =
            (0..header.len()).any(|position| flagged(std::slice::from_ref(flag), header, position).is_some());
        ensure!(is_found, "in --column: {}", text::unknown("heading", &flag.column, header.iter().copied()));
    }
    Ok(())
}

/// Fails if a spreadsheet has rounded a long id to the form `1.23E+17`.
pub fn check_not_rounded(id: &str) -> Result<()> {
    let is_rounded = id.contains(['+', '.']) && id.contains(['E', 'e']) && id.parse::<f64>().is_ok();
    ensure!(
        !is_rounded,
        "the id {} has lost digits in a spreadsheet; export it again, with that column as text",
        quoted(id)
    );
    Ok(())
}
