//! Works out from the start of a text table how its rows are written, and splits rows that only spaces divide.

use super::{
    error::Error,
    range::{is_like_an_address, is_number, is_punctuated_as_an_address},
};
use crate::limits;

const DELIMITERS: [char; 4] = [',', ';', '|', '\t'];

/// A column whose heading contains one of these words does not say where an address is.
const SKIPPED_HEADINGS: [&str; 5] =
    ["registeredcountry", "representedcountry", "latitude", "longitude", "accuracyradius"];

/// How a text table is laid out: its line ends, its title lines, its delimiter and the columns to ignore.
pub struct Layout {
    pub line_end: u8,
    /// The lines before the first row.
    pub titles: String,
    pub title_lines: u32,
    /// What separates cells, or `None` if spaces do.
    pub delimiter: Option<u8>,
    pub skipped_columns: Vec<usize>,
}

impl Layout {
    pub fn detect(sample: &str) -> Result<Self, Error> {
        let controls = sample.matches(|c: char| c.is_control() && !c.is_whitespace()).count();
        if controls > 8.max(sample.len() / 50) {
            return Err(Error::Binary);
        }
        let line_end = if sample.contains('\n') { '\n' } else { '\r' };
        let lines = Vec::from_iter(sample.split_inclusive(line_end));
        let content_lines = lines.iter().enumerate().filter(|(_, line)| line.trim().starts_with(|c| c != '#'));
        let (title_lines, delimiter) = content_lines
            .take(limits::TITLE_LINES)
            .find_map(|(index, line)| Some((index, delimiter_of_row(line)?)))
            .ok_or(Error::NoRows)?;
        let (titles, rows) = lines.split_at(title_lines);
        Ok(Self {
            line_end: line_end as u8,
            titles: titles.concat(),
            title_lines: title_lines as u32,
            delimiter: delimiter.map(|delimiter| delimiter as u8),
            skipped_columns: skipped_columns(titles, rows, delimiter),
        })
    }
}

/// Returns `None` for a line that is no row, and `Some(None)` for a row that has only spaces between its cells.
fn delimiter_of_row(line: &str) -> Option<Option<char>> {
    let first_cell = line.split(DELIMITERS).next()?;
    let delimiter = line[first_cell.len()..].chars().next();
    let first_cell = first_cell.trim().trim_matches('"');
    match Vec::from_iter(first_cell.split_whitespace().map(|word| word.trim_matches('"')))[..] {
        [_, "-" | "~" | "–", _] if is_like_an_address(first_cell) => Some(delimiter),
        [first, _, ..] if is_punctuated_as_an_address(first) => Some(None),
        [first, last, ..] if is_number(first) && is_number(last) && last.len() >= 8 => Some(None),
        _ => is_like_an_address(first_cell).then_some(delimiter),
    }
}

/// Returns the indexes of the columns that do not say where an address is, such as coordinates.
fn skipped_columns(titles: &[&str], rows: &[&str], delimiter: Option<char>) -> Vec<usize> {
    let cells = |line| cells_of_line(line, delimiter);
    let is_skipped = |heading: &str| {
        let letters = heading.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
        SKIPPED_HEADINGS.iter().any(|word| letters.contains(word))
    };
    // A header has a heading for each cell of a row, which a sentence about the table does not.
    let width = rows.first().map_or(0, |row| cells(row).len());
    let is_header = |headings: &Vec<&str>| {
        let is_heading = |cell: &&str| cell.split_whitespace().count() <= 4;
        (headings.len() == width || headings.len() > 2 && delimiter.is_some() && headings.iter().all(is_heading))
            && headings.iter().skip(1).any(|heading| is_skipped(heading))
    };
    if let Some(headings) = titles.iter().rev().map(|line| cells(line.trim_start_matches('#'))).find(is_header) {
        return (1..headings.len()).filter(|&column| is_skipped(headings[column])).collect();
    }
    // GeoLite2's blocks are known by their shape where the header was cut off.
    let is_id = |cell: &str| cell.len() == 7 && is_number(cell);
    let is_block = |row: &&str| {
        matches!(cells_of_line(row, delimiter)[..], [network, place, registered, "", "0", "0", ..]
            if network.contains('/') && is_id(place) && is_id(registered))
    };
    if titles.iter().all(|line| line.trim().is_empty()) && rows.iter().any(is_block) {
        vec![2, 3, 9]
    } else {
        Vec::new()
    }
}

fn cells_of_line(line: &str, delimiter: Option<char>) -> Vec<&str> {
    match delimiter {
        Some(delimiter) => line.split(delimiter).map(|cell| cell.trim().trim_matches('"')).collect(),
        None => line.split_whitespace().collect(),
    }
}

/// Splits a row such as `1.0.1.0   1.0.3.255   福建省 电信` into its cells.
pub fn split_at_spaces(line: &str) -> Vec<&str> {
    let comment = line.match_indices('#').find(|(at, _)| *at == 0 || line[..*at].ends_with(char::is_whitespace));
    let line = &line[..comment.map_or(line.len(), |(at, _)| at)];
    let (first, mut rest) = next_word(line);
    if !is_like_an_address(first) {
        return vec![line.trim()];
    }
    let mut cells = vec![first];
    if !first.contains(['/', '-', '~', '–']) {
        let (last, after) = next_word(rest.trim_start().trim_start_matches(['-', '~', '–']));
        cells.extend(Some(last).filter(|last| !last.is_empty()));
        rest = after;
    }
    let rest = rest.trim();
    // Where wider gaps or other marks divide the names, a single space is part of a name, as in `New York`.
    let has_columns = rest.contains("  ") || rest.contains(DELIMITERS);
    for (index, stretch) in rest.split('"').enumerate() {
        if index % 2 == 1 {
            cells.push(stretch);
        } else if has_columns {
            cells.extend(stretch.split("  ").flat_map(|column| column.split(DELIMITERS)).flat_map(split_chinese));
        } else {
            cells.extend(stretch.split_whitespace());
        }
    }
    if !has_columns && rest.is_ascii() && rest.contains(' ') && !rest.contains('"') {
        cells.push(rest);
    }
    cells
}

/// Splits a column at its first space if a Chinese name comes before it, since such a name has no space in it.
fn split_chinese(column: &str) -> Vec<&str> {
    let column = column.trim();
    match column.split_once(' ') {
        Some((first, rest)) if first.contains(super::china::is_han) => vec![first, rest],
        _ => vec![column],
    }
}

fn next_word(text: &str) -> (&str, &str) {
    let is_gap = |c: char| c.is_whitespace() || DELIMITERS.contains(&c);
    let text = text.trim_start();
    let (word, rest) = text.split_at(text.find(is_gap).unwrap_or(text.len()));
    (word.trim_matches('"'), rest)
}
