//! Gathers the rows of an import in temporary files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;

use super::{
    Mode, cells,
    columns::{Columns, ValueColumn},
    groups,
    row::Row,
};
use crate::{
    audience::{
        import::{PersonSink, ValueError},
        index::{Attribute, AttributeType, RecordList},
    },
    device::{Digest, IdKind},
    limits,
    people::{
        Value, day_number,
        spill::{Block, BlockFile, Spill},
        value,
    },
};

const BLOCK_BYTES: usize = 1 << 20;

/// All the rows of one import, numbered from 0.
pub struct Rows {
    pub(super) folder: PathBuf,
    pub attributes: Vec<Attribute>,
    pub(super) count: u32,
    file: BlockFile,
    pub(super) blocks: Vec<Block>,
    /// The rows that do not fill a block yet. Each has its number as its key.
    rest: RecordList,
    /// Has a record for each id of each row, under the id's fingerprint.
    pub(super) mentions: Spill,
    record: Vec<u8>,
}

impl Rows {
    pub fn new(folder: &Path, attributes: Vec<Attribute>) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            attributes,
            count: 0,
            file: BlockFile::new(folder)?,
            blocks: Vec::new(),
            rest: RecordList::default(),
            mentions: Spill::new(folder)?,
            record: Vec::new(),
        })
    }

    pub(super) fn push(&mut self, row: &Row) -> Result<()> {
        ensure!(u64::from(self.count) < limits::IDS / 2, "one import can have at most {} rows", limits::IDS / 2);
        groups::add_mentions(row, self.count, &self.mentions, &mut self.record)?;
        self.record.clear();
        row.encode(&mut self.record);
        self.rest.push(self.count.into(), &self.record);
        self.count += 1;
        if self.rest.bytes.len() >= BLOCK_BYTES { self.finish() } else { Ok(()) }
    }

    /// Writes the rows that are still in memory.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.blocks.push(self.file.write(&mut self.rest)?);
        Ok(())
    }

    pub(super) fn read(&self, block: Block) -> Result<RecordList> {
        let mut rows = RecordList::default();
        self.file.read(block, &mut rows).map(|()| rows)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.file.bytes()
    }
}

/// What the current row says of one attribute.
#[derive(Clone, Default)]
struct Cell {
    /// True if the row has the attribute's column, even if that is empty.
    is_given: bool,
    is_unreadable: bool,
    number: Option<f64>,
    text: Vec<u8>,
}

/// Turns the cells of files into rows.
pub struct RowReader<'a> {
    pub rows: Rows,
    columns: &'a Columns,
    zone: &'a TimeZone,
    mode: Mode,
    /// The time of a row that gives none.
    default_seen: u32,
    seen: u32,
    cells: Vec<Cell>,
    values: Vec<u8>,
}

impl<'a> RowReader<'a> {
    pub fn new(folder: &Path, columns: &'a Columns, mode: Mode, zone: &'a TimeZone, now: i64) -> Result<Self> {
        Ok(Self {
            rows: Rows::new(folder, columns.attributes.clone())?,
            // An update that gives no times is newer than all that is known.
            default_seen: if mode == Mode::Update && !columns.has_seen() { now as u32 } else { 0 },
            seen: 0,
            cells: vec![Cell::default(); columns.attributes.len()],
            values: Vec::new(),
            columns,
            zone,
            mode,
        })
    }

    fn read_attribute(&mut self, attribute: usize, text: &str) -> Result<(), ValueError> {
        let cell = &mut self.cells[attribute];
        cell.is_given = true;
        let value = match self.columns.attributes[attribute].kind {
            AttributeType::List => return cells::add_items(text, &mut cell.text),
            AttributeType::Text => cells::text(text)?.map(|text| Value::Text(text.as_bytes())),
            AttributeType::Number => cells::number(text)?.map(Value::Number),
            AttributeType::Date => {
                cells::date_time(text, self.zone)?.map(|time| Value::Number(day_number(time.date()).into()))
            }
        };
        match value {
            None | Some(Value::Missing) => {}
            Some(_) if cell.number.is_some() || !cell.text.is_empty() => {
                return Err(ValueError::Unreadable("is a second value for one attribute"));
            }
            Some(Value::Number(number)) => cell.number = Some(number),
            Some(Value::Text(text)) => cell.text.extend_from_slice(text),
        }
        Ok(())
    }
}

impl PersonSink for RowReader<'_> {
    fn begin_row(&mut self) {
        self.seen = self.default_seen;
        for cell in &mut self.cells {
            cell.is_given = false;
            cell.is_unreadable = false;
            cell.number = None;
            cell.text.clear();
        }
    }

    fn add_value(&mut self, column: usize, text: &str) -> Result<(), ValueError> {
        let ValueColumn { attribute, is_seen } = self.columns.values[column].1;
        if let Some(attribute) = attribute {
            self.read_attribute(attribute, text).inspect_err(|_| self.cells[attribute].is_unreadable = true)?;
        }
        if is_seen && let Some(time) = cells::date_time(text, self.zone)? {
            let seconds = self.zone.to_timestamp(time).map_or(i64::MAX, |instant| instant.as_second());
            self.seen = self.seen.max(seconds.clamp(0, u32::MAX.into()) as u32);
        }
        Ok(())
    }

    fn keep_row(&mut self, ids: &[(IdKind, Digest)]) -> Result<()> {
        self.values.clear();
        for cell in &self.cells {
            let is_usable = cell.is_given && !cell.is_unreadable;
            match cell.number {
                _ if !is_usable && self.mode == Mode::Update => value::encode_not_given(&mut self.values),
                Some(number) if is_usable => Value::Number(number).encode(&mut self.values),
                None if is_usable && !cell.text.is_empty() => Value::Text(&cell.text).encode(&mut self.values),
                _ => Value::Missing.encode(&mut self.values),
            }
        }
        let ids = ids.iter().map(|&(kind, id)| (id.key(), kind)).collect();
        let mut row = Row { seen: self.seen, ids, values: &self.values };
        row.ids.sort_unstable_by_key(|&(key, kind)| (key, super::link::precedence(kind)));
        row.ids.dedup_by_key(|(key, _)| key.fingerprint());
        self.rows.push(&row)
    }
}
