//! Learns from a table's first rows where its data starts and which columns hold ids.
//!
//! Flags come first, then names. Only when neither gives an id column do the values decide, and then only if exactly
//! one column can be meant.

use anyhow::{Result, bail, ensure};

use super::{
    Column, Options, Report,
    columns::{self, Role, Source},
    records::SampleRow,
};
use crate::{
    device::{IdKind, IdType, shape},
    limits, text,
};

pub struct Layout {
    /// Lines before this one are titles and the header.
    pub first_line: u64,
    pub header: Vec<String>,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub role: Role,
    /// Nearly all its sampled values have the shape of a device id, so a word or a count among them is not one.
    pub is_regular: bool,
}

/// The sample, without its titles.
struct Table<'a> {
    header: &'a [String],
    body: &'a [SampleRow],
}

impl Layout {
    pub fn learn(sample: &[SampleRow], options: &Options, file: &str, report: &mut Report) -> Result<Self> {
        let (top, body) = sample.split_at(body_start(sample, options));
        let is_header = |row: &&SampleRow| known_names(row, options) > 0 || row.cells.len() >= usual_width(body);
        let header = top.last().filter(is_header);
        top.iter().for_each(|row| report.headings.note(file, row.line, || Some(text::quoted(&row.cells.join(" ")))));

        let table = Table { header: header.map_or(&[], |row| &row.cells), body };
        let roles = if body.is_empty() { Vec::new() } else { table.roles(options, report)? };
        let field = |(at, role)| Field { role, is_regular: table.share(at, shape::is_device_id) >= 0.6 };
        let fields = roles.into_iter().enumerate().map(field).collect();
        Ok(Self { first_line: top.last().map_or(1, |row| row.line + 1), header: table.header.to_vec(), fields })
    }
}

fn known_names(row: &SampleRow, options: &Options) -> usize {
    row.cells.iter().filter(|cell| options.role(None, cell).is_some()).count()
}

fn usual_width(rows: &[SampleRow]) -> usize {
    let mut widths: Vec<usize> = rows.iter().map(|row| row.cells.len()).collect();
    widths.sort_unstable();
    widths.get(widths.len() / 2).copied().unwrap_or(0)
}

/// How many rows are titles or the header. They can be in any language, so they are known by being unlike the rest.
fn body_start(sample: &[SampleRow], options: &Options) -> usize {
    let has = |row: &SampleRow, test: fn(&str) -> bool| row.cells.iter().any(|cell| test(cell));
    let is_plain = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_graphic());
    let is_unix_time = |cell: &str| matches!(cell.len(), 10 | 13) && shape::is_number(cell);
    let later = &sample[sample.len() / 2..];
    let stated_types = || options.columns.iter().map(|mapping| mapping.id_type).chain([options.id_type]);
    let has_free_form_ids = stated_types().any(|id_type| matches!(id_type, Some(IdType::Raw(IdKind::Uid))))
        || !later.iter().any(|row| has(row, shape::is_device_id));
    let has_digits = later.iter().all(|row| has(row, shape::has_digit));
    let width = usual_width(later);
    let is_free_form_data = |row: &SampleRow| {
        let fits = |cell: &String| !cell.is_empty() && is_plain(cell) && (!has_digits || shape::has_digit(cell));
        row.cells.len() >= width && row.cells.iter().any(fits) && !has(row, columns::is_heading)
    };
    let is_data = |row: &SampleRow| {
        known_names(row, options) == 0
            && (has(row, |cell| cell == "\\N")
                || width > 1 && row.cells.len() == width && has(row, is_unix_time)
                || row.cells.iter().all(|cell| shape::is_number(cell))
                || has_free_form_ids && is_free_form_data(row))
    };

    let top = &sample[..sample.len().min(limits::TITLE_LINES + 1)];
    let first_id =
        top.iter().position(|row| has(row, shape::is_device_id) && known_names(row, options) < row.cells.len().min(2));
    let top = &top[..first_id.unwrap_or(top.len())];
    let first_data = top.iter().position(is_data);
    // In a single column, a name below data is a header repeated by `cat`.
    let above_data = if width > 1 { top } else { &top[..first_data.unwrap_or(top.len())] };
    let names = |&(_, row): &(usize, &SampleRow)| (known_names(row, options), row.cells.len());
    let header = above_data.iter().enumerate().rev().max_by_key(names).filter(|row| names(row).0 > 0);
    match header {
        Some((at, _)) => at + 1,
        None => {
            first_data.or(first_id).unwrap_or(usize::from(sample.len() == 1 && has(&sample[0], columns::is_heading)))
        }
    }
}

impl Table<'_> {
    fn roles(&self, options: &Options, report: &mut Report) -> Result<Vec<Role>> {
        let widest = self.body.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let width = match self.header.len() {
            0 if options.stated_columns().next().is_some() => widest,
            0 => usual_width(self.body),
            named => named,
        };
        for column in options.stated_columns() {
            let is_there = (0..width).any(|at| column.is(Some(at + 1), self.name(at)));
            ensure!(is_there, "there is no column {column}; the columns are {}", self.list(0..width));
        }
        let mut roles: Vec<_> = (0..width).map(|at| options.role(Some(at + 1), self.name(at))).collect();
        let with_ids: Vec<usize> = (0..width).filter(|&at| matches!(roles[at], Some(Role::Ids(_)))).collect();
        if with_ids.is_empty() {
            let open = (0..width).filter(|&at| roles[at].is_none()).collect();
            roles[self.only_id_column(open, options, report)?] = Some(Role::Ids(Source::stated(options.id_type)));
        } else if let (&[at], Some(stated), []) = (&with_ids[..], options.id_type, &options.columns[..])
            && let Some(Role::Ids(Source { id_type: Some(named), .. })) = roles[at]
            && named != stated
            && !matches!((named, stated), (IdType::Md5(_), IdType::Md5(_)))
        {
            bail!(
                "--id-type is {stated}, but column {} says {named}; leave --id-type out, or use --column {}={stated}",
                self.label(at),
                at + 1
            );
        }
        for (at, role) in roles.iter_mut().enumerate() {
            if let Some(Role::Ids(source)) = role {
                self.check_against_values(at, source, options, report);
            }
            if role.is_none()
                && let Some(stated @ IdType::Raw(_)) = options.id_type
            {
                // A table of `type,id`: each type has its own rule of case, so one flag cannot serve them all.
                let other = self.values(at).filter_map(IdType::from_label).find(|&named| named != stated);
                if let Some(other) = other {
                    bail!(
                        "--id-type is {stated}, but column {} has {other} too; give each type its own file",
                        self.label(at)
                    );
                }
            }
            if role.is_none() && self.holds_device_ids(at) && !columns::names_no_device(self.name(at)) {
                report.warn(format!("column {} looks like ids, but was ignored; --column can map it", self.label(at)));
            }
            let is_bare_list = width == 1 && self.header.is_empty();
            if !is_bare_list && (role.is_some() || self.is_filled(at) || !self.name(at).is_empty()) {
                report.note_column(&self.label(at), role.unwrap_or(Role::Ignored));
            }
        }
        Ok(roles.into_iter().map(|role| role.unwrap_or(Role::Ignored)).collect())
    }

    fn check_against_values(&self, at: usize, source: &mut Source, options: &Options, report: &mut Report) {
        let Some(IdType::Raw(kind @ (IdKind::Oaid | IdKind::AndroidId | IdKind::Caid))) = source.id_type else {
            return;
        };
        let is_mapped = options.columns.iter().any(|mapping| mapping.column.is(Some(at + 1), self.name(at)));
        let label = self.label(at);
        // Some makers' raw OAIDs have 32 hex digits, but no real audience has only those.
        if kind == IdKind::Oaid
            && !is_mapped
            && options.id_type != source.id_type
            && self.share(at, shape::is_md5) == 1.0
        {
            source.id_type = Some(IdType::Md5(kind));
            report
                .warn(format!("column {label} was read as MD5s; if it holds raw OAIDs, use --column {}=oaid", at + 1));
        } else if self.share(at, |value| !shape::has_digit(value) && !text::is_macro(value)) == 1.0 {
            report.warn(format!("column {label} has no digits, so it may hold words and not ids"));
        }
    }

    fn only_id_column(&self, open: Vec<usize>, options: &Options, report: &mut Report) -> Result<usize> {
        let keep = |from: &[usize], test: &dyn Fn(usize) -> bool| from.iter().copied().filter(|&at| test(at)).collect();
        let filled: Vec<usize> = keep(&open, &|at| self.is_filled(at));
        let untimed: Vec<usize> = keep(&filled, &|at| self.share(at, shape::is_time) < 0.5);
        let likely: Vec<usize> =
            keep(&untimed, &|at| self.holds_device_ids(at) && !columns::names_no_device(self.name(at)));
        let is_uid = options.id_type == Some(IdType::Raw(IdKind::Uid));
        let is_doubtful = |at| !is_uid && columns::names_no_device(self.name(at));
        let (at, is_guess) = match (&filled[..], &untimed[..], &likely[..]) {
            (&[at], _, _) if open.iter().all(|&other| other == at || self.name(other).is_empty()) => {
                (at, is_doubtful(at))
            }
            (_, &[at], _) if !is_doubtful(at) => (at, false),
            (_, _, &[at]) if !is_uid => (at, true),
            _ => bail!(
                "cannot tell which of the columns {} hold device ids; say so with --column NAME_OR_NUMBER=TYPE",
                self.list(open.iter().copied())
            ),
        };
        if is_guess || open.len() > 1 && !is_uid && !self.holds_device_ids(at) {
            let label = self.label(at);
            report.warn(format!(
                "column {label} was taken for device ids, though no name says so; --column can confirm it"
            ));
        }
        Ok(at)
    }

    fn values(&self, at: usize) -> impl Iterator<Item = &str> {
        self.body.iter().filter_map(move |row| row.cells.get(at)).map(String::as_str)
    }

    fn is_filled(&self, at: usize) -> bool {
        self.values(at).any(|value| !value.is_empty())
    }

    fn holds_device_ids(&self, at: usize) -> bool {
        self.share(at, |value| shape::is_device_id(value) && !shape::is_time(value)) >= 0.5
    }

    /// Of the values that are not missing.
    fn share(&self, at: usize, test: fn(&str) -> bool) -> f64 {
        let present = || self.values(at).filter(|value| !text::is_missing(value));
        present().filter(|value| test(value)).count() as f64 / present().count().max(1) as f64
    }

    fn name(&self, at: usize) -> &str {
        self.header.get(at).map_or("", String::as_str)
    }

    fn label(&self, at: usize) -> String {
        match self.name(at) {
            "" => Column::Numbered(at + 1).to_string(),
            name => text::quoted(name),
        }
    }

    fn list(&self, places: impl Iterator<Item = usize>) -> String {
        text::list(places.map(|at| self.label(at)))
    }
}
