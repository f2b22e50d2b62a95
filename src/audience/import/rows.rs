//! Where every format delivers its rows: counts them for the report, and hands on their ids.

use std::fmt::Display;

use anyhow::{Result, ensure};

use super::{Cause, Cell, Report, columns::Source, file_checks::FileChecks, tags::Tags};
use crate::{
    device::{Digest, Oddity},
    text,
};

/// Takes an id, and the numbers of its row's tags.
type Take<'a> = &'a mut dyn FnMut(Digest, &[u32]) -> Result<()>;

pub struct Rows<'a> {
    pub report: &'a mut Report,
    pub file: String,
    /// `None` unless the rows name their audiences.
    pub tags: Option<Tags>,
    take: Take<'a>,
    row: Row,
    rows_before_file: u64,
    checks: FileChecks,
}

#[derive(Default)]
struct Row {
    line: u64,
    ids: Vec<Digest>,
    tags: Vec<u32>,
    has_junk: bool,
    is_bad: bool,
    is_heading: bool,
}

impl<'a> Rows<'a> {
    pub fn new(report: &'a mut Report, take: Take<'a>) -> Self {
        Self {
            report,
            file: String::new(),
            tags: None,
            take,
            row: Row::default(),
            rows_before_file: 0,
            checks: FileChecks::default(),
        }
    }

    pub fn begin_file(&mut self, name: &str) {
        name.clone_into(&mut self.file);
        self.report.files += 1;
        self.rows_before_file = self.report.rows;
    }

    pub fn end_file(&mut self) -> Result<()> {
        std::mem::take(&mut self.checks).finish(&self.file, self.report)
    }

    /// For formats that have no header. Returns whether the line was passed over as a title.
    pub fn skip_title(&mut self, line: u64, title: &str) -> bool {
        let is_at_top = !self.file_has_rows();
        if is_at_top {
            self.report.headings.note(&self.file, line, || Some(text::quoted(title)));
        }
        is_at_top
    }

    pub fn file_has_rows(&self) -> bool {
        self.report.rows > self.rows_before_file
    }

    pub fn begin_row(&mut self, line: u64) {
        let row = &mut self.row;
        row.ids.clear();
        row.tags.clear();
        (row.line, row.has_junk, row.is_bad, row.is_heading) = (line, false, false, false);
    }

    pub fn read(&mut self, value: &str, source: Source) -> Cell {
        match Cell::read_from(value, source) {
            Cell::Odd(_, Oddity::Word) if self.checks.has_usual_oaids() => Cell::Bad(Cause::Stray),
            cell => {
                self.checks.count(&cell, value, source);
                cell
            }
        }
    }

    pub fn cell(&mut self, cell: Cell, value: &str) {
        match cell {
            Cell::Blank => {}
            Cell::Heading => self.row.is_heading = true,
            Cell::Id(digest) => self.row.ids.push(digest),
            Cell::Odd(digest, oddity) => {
                self.row.ids.push(digest);
                self.checks.add_odd(self.row.line, value, oddity);
            }
            Cell::Junk => {
                self.row.has_junk = true;
                self.report.junk.note(&self.file, self.row.line, || None);
            }
            Cell::Bad(cause) => self.fault(value, cause),
        }
    }

    /// A row is one bad line however many faults it has. Its good ids still count.
    pub fn fault(&mut self, value: &str, cause: impl Display) {
        self.checks.add_bad(value);
        if !std::mem::replace(&mut self.row.is_bad, true) {
            self.report.bad.note(&self.file, self.row.line, || Some(format!("{} {cause}", text::quoted(value))));
        }
    }

    pub fn tag_list(&mut self, list: &str) -> Result<()> {
        for name in Tags::split(list) {
            let Some(tags) = &mut self.tags else { break };
            match tags.number(name)? {
                Some(number) => self.row.tags.push(number),
                None => {
                    self.fault(name, "cannot name an audience: use letters, digits, `_`, `-` and `.`, in UTF-8 or GBK")
                }
            }
        }
        Ok(())
    }

    pub fn end_row(&mut self) -> Result<()> {
        let Self { row, report, file, checks, .. } = self;
        ensure!(
            !checks.has_binary_data(),
            "line {} has binary data, so the file is compressed, damaged or not text",
            row.line
        );
        if row.is_heading && row.ids.is_empty() && !row.is_bad {
            report.headings.note(file, row.line, || None);
            return Ok(());
        }
        report.rows += 1;
        if row.ids.is_empty() {
            report.rows_without_id += u64::from(!row.has_junk && !row.is_bad);
        } else if self.tags.is_some() && row.tags.is_empty() {
            report.rows_without_tag += u64::from(!row.is_bad);
        } else {
            report.ids += row.ids.len() as u64;
            row.tags.sort_unstable();
            row.ids.iter().try_for_each(|&id| (self.take)(id, &row.tags))?;
        }
        Ok(())
    }
}
