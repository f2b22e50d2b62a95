//! Reads ids from lists of one id a line, and from tables with any of the usual delimiters.

use anyhow::{Result, ensure};
use csv::StringRecord;

use super::{
    Cause, Cell, Options,
    cell::trimmed,
    columns::{Role, Source},
    decoration,
    layout::{Field, Layout},
    lines::Lines,
    records::{self, Records},
    rows::Rows,
};
use crate::{
    device::{Digest, IdKind, IdType, IdWarning, shape},
    text,
};

pub fn read(sample: &str, lines: Lines, options: &Options, rows: &mut Rows) -> Result<()> {
    let (delimiter, sample) = records::split_sample(sample, |name| options.role(None, name).is_some());
    let layout = Layout::learn(&sample, options, &rows.file, rows.report)?;
    let is_md5_list = matches!(
        layout.fields[..],
        [Field { role: Role::Ids(Source { id_type: None | Some(IdType::Md5(_)), .. }), .. }]
    );
    let mut records = Records::new(lines, delimiter);
    while records.lines().advance()? {
        let line = records.lines().number();
        // The largest files are of this kind, and their lines need no splitting.
        if is_md5_list && let Some(digest) = Digest::from_hex(records.lines().line()) {
            rows.begin_row(line);
            rows.cell(Cell::of(digest), "");
            rows.end_row()?;
            continue;
        }
        if decoration::is_rule_or_count(records.lines().line()) {
            continue;
        }
        if delimiter == b'|' {
            restore_swallowed_bars(records.lines(), layout.fields.len());
        }
        let record = records.split()?;
        if line >= layout.first_line && record.iter().any(|cell| !trimmed(cell).is_empty()) {
            read_row(record, line, &layout, rows)?;
        }
    }
    Ok(())
}

/// Repairs a row that is short of cells because a damaged character in a GBK file took the `|` after it.
fn restore_swallowed_bars(lines: &mut Lines, columns: usize) {
    let cells = |line: &str| line.split('|').count();
    if !lines.line().is_ascii() && cells(lines.line()) < columns {
        let repaired = text::with_swallowed_bars(lines.line());
        if cells(&repaired) <= columns {
            lines.replace_line(repaired);
        }
    }
}

fn read_row(record: &StringRecord, line: u64, layout: &Layout, rows: &mut Rows) -> Result<()> {
    // Parts that were joined each have their own header.
    if [&layout.header, &layout.types].into_iter().any(|repeated| record.iter().map(trimmed).eq(repeated)) {
        return Ok(());
    }
    rows.begin_row(line);
    let is_harmless = |extra: &str| extra.is_empty() || layout.fields.len() == 1 && shape::is_time(extra);
    if let Some(extra) = record.iter().skip(layout.fields.len()).map(trimmed).find(|extra| !is_harmless(extra)) {
        // The other cells may have been pushed into the wrong columns.
        rows.fault(extra, "is beyond the last column; a cell that holds the delimiter needs quotes");
        return rows.end_row();
    }
    for (field, value) in layout.fields.iter().zip(record) {
        let value = trimmed(value);
        match field.role {
            Role::Ids(source) => {
                let cell = match rows.read(value, source) {
                    Cell::Odd(_, IdWarning::Word) if field.has_device_ids => Cell::Bad(Cause::Stray),
                    Cell::Odd(..) if field.is_regular && is_stray(value, source) => Cell::Bad(Cause::Stray),
                    Cell::Heading => {
                        let is_raw = matches!(source.id_type, Some(IdType::Raw(_)));
                        let differs = IdType::from_label(value).is_some_and(|named| Some(named) != source.id_type);
                        let heading = text::quoted(value);
                        ensure!(
                            !(is_raw && differs),
                            "line {line} starts another table, of {heading}; give each its own file"
                        );
                        Cell::Heading
                    }
                    cell => cell,
                };
                rows.cell(cell, value);
            }
            Role::Tags => rows.tag_list(value)?,
            Role::Ignored => {}
        }
    }
    rows.end_row()
}

/// True if the value looks like a footer's word or count, in a column whose kind of id has no fixed form that would
/// rule it out.
fn is_stray(value: &str, source: Source) -> bool {
    matches!(source.id_type, Some(IdType::Raw(IdKind::Oaid | IdKind::AndroidId | IdKind::Caid)))
        && !shape::is_device_id(value)
        && (value.len() < 12 || !shape::has_digit(value))
}
