//! Splits lines into cells. Only a line with a quote in it pays for the CSV parser.

use std::io::{self, Read};

use anyhow::{Result, ensure};
use csv::StringRecord;
use smallvec::SmallVec;

use super::{cell, decoration, lines::Lines, quoting};
use crate::{device::shape, limits};

/// The delimiters that are tried. Of two that score alike, the earlier wins. The last is Hive's default.
const DELIMITERS: [u8; 5] = *b"\t,;|\x01";

pub type Cells<'a> = SmallVec<[&'a str; 16]>;

/// Splits the lines of a delimited file into records. A record spans several lines if a quoted cell does.
pub struct Records<'a> {
    parser: csv::Reader<ParserInput<'a>>,
    delimiter: u8,
    record: StringRecord,
}

/// A row of a file's sample, with its cells trimmed.
pub struct SampleRow {
    pub line: u64,
    pub cells: Vec<String>,
}

impl<'a> Records<'a> {
    pub fn new(lines: Lines<'a>, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        let parser = builder.from_reader(ParserInput {
            lines,
            delimiter: delimiter.into(),
            consumed: 0,
            record_bytes: 0,
            ran_out: false,
        });
        Self { parser, delimiter, record: StringRecord::new() }
    }

    pub fn lines(&mut self) -> &mut Lines<'a> {
        &mut self.parser.get_mut().lines
    }

    /// Returns the cells of the record that starts on the current line.
    pub fn split(&mut self) -> Result<Cells<'_>> {
        let input = self.parser.get_mut();
        let first_line = input.lines.number();
        let delimiter = char::from(self.delimiter);
        let mut cells = Cells::new();
        if input.lines.line().contains('"') {
            input.consumed = 0;
            input.record_bytes = 0;
            input.standardise_quotes(false);
            self.parser.read_record(&mut self.record)?;
            let input = self.parser.get_ref();
            // A stray quote would otherwise hide every row up to the next one.
            let hides_rows = input.lines.number() > first_line
                && self.record.iter().any(|cell| holds_rows(cell, delimiter, self.record.len()));
            ensure!(!input.ran_out && !hides_rows, "line {first_line} opens a quote and does not close it");
            cells.extend(&self.record);
        } else {
            let line = self.parser.get_ref().lines.line();
            let mut start = 0;
            for end in memchr::memchr_iter(self.delimiter, line.as_bytes()).take(limits::COLUMNS) {
                cells.push(&line[start..end]);
                start = end + 1;
            }
            cells.push(&line[start..]);
        }
        ensure!(cells.len() <= limits::COLUMNS, "line {first_line} has more than {} columns", limits::COLUMNS);
        Ok(cells)
    }
}

/// True if a quoted cell of several lines seems to have swallowed rows of the table.
fn holds_rows(cell: &str, delimiter: char, width: usize) -> bool {
    let breaks = cell.matches('\n').count();
    let has_device_id = || cell.split([delimiter, '\n']).any(|piece| shape::is_device_id(cell::trimmed(piece)));
    breaks > 0 && has_device_id() || breaks > 1 && cell.matches(delimiter).count() == breaks * (width - 1)
}

/// Picks the delimiter that yields the most recognisable ids and column names. Returns it with the sample's non-empty
/// rows, split by it.
pub fn split_sample(sample: &str, is_known_name: impl Fn(&str) -> bool) -> (u8, Vec<SampleRow>) {
    let score = |delimiter: u8, rows: &[SampleRow]| {
        let cells = rows.iter().flat_map(|row| &row.cells);
        let known = cells.filter(|cell| shape::is_device_id(cell) || is_known_name(cell)).count();
        let divided = rows.iter().filter(|row| row.cells.iter().filter(|cell| !cell.is_empty()).count() > 1).count();
        let is_padding = delimiter == b'\t' && rows.iter().any(|row| row.cells.len() == 1);
        (known, divided, !is_padding)
    };
    // Commas are always tried: where there are none, that is the reading as a single column.
    let candidates = DELIMITERS.into_iter().filter(|&byte| byte == b',' || sample.as_bytes().contains(&byte));
    let readings = candidates.rev().map(|delimiter| (delimiter, sample_rows(sample, delimiter)));
    let best = readings.max_by_key(|(delimiter, rows)| score(*delimiter, rows)).unwrap_or((b',', Vec::new()));
    // Spaces are mostly padding or part of a title, so they divide only where nothing else finds an id.
    let finds_id = |rows: &[SampleRow]| rows.iter().flat_map(|row| &row.cells).any(|cell| shape::is_device_id(cell));
    let is_undivided = best.1.iter().all(|row| row.cells.len() == 1) && !finds_id(&best.1);
    is_undivided.then(|| (b' ', sample_rows(sample, b' '))).filter(|(_, rows)| finds_id(rows)).unwrap_or(best)
}

fn sample_rows(sample: &str, delimiter: u8) -> Vec<SampleRow> {
    let mut records = Records::new(Lines::over(sample.as_bytes()), delimiter);
    let mut rows = Vec::new();
    while records.lines().advance().unwrap_or(false) {
        let line = records.lines().number();
        if decoration::is_rule_or_count(records.lines().line()) {
            continue;
        }
        // The sample may end inside a quoted cell. A real fault is met again when the file is read.
        let Ok(record) = records.split() else { break };
        let cells: Vec<String> = record.iter().map(|cell| cell::trimmed(cell).into()).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(SampleRow { line, cells });
        }
    }
    rows
}

/// The CSV parser's input. It supplies the current line, and further lines only when an open quote makes the parser ask
/// for them.
struct ParserInput<'a> {
    lines: Lines<'a>,
    delimiter: char,
    /// How many bytes of the current line and its line feed the parser has read.
    consumed: usize,
    record_bytes: usize,
    /// True if the file ended, or the record grew too long, while a quote was open.
    ran_out: bool,
}

impl ParserInput<'_> {
    fn standardise_quotes(&mut self, is_in_quotes: bool) {
        if let Some(line) = quoting::standardised(self.lines.line(), self.delimiter, is_in_quotes) {
            self.lines.replace_line(line);
        }
    }
}

impl Read for ParserInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.consumed > self.lines.line().len() {
            self.ran_out = self.record_bytes > limits::LINE_BYTES || !self.lines.advance()?;
            if self.ran_out {
                return Ok(0);
            }
            self.consumed = 0;
            self.standardise_quotes(true);
        }
        let rest = &self.lines.line().as_bytes()[self.consumed..];
        let length = rest.chain(&b"\n"[..]).read(buffer)?;
        self.consumed += length;
        self.record_bytes += length;
        Ok(length)
    }
}
