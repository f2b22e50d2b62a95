//! Where every format delivers its rows: counts them for the report, and hands on their ids.

use std::fmt::Display;

use anyhow::Result;

use super::{Cell, Report, columns::Source, tags::Tags};
use crate::{
    device::{Digest, IdKind, IdType, shape},
    text,
};

/// Takes an id, and the numbers of its row's tags.
type Take<'a> = &'a mut dyn FnMut(Digest, &[u32]) -> Result<()>;

/// The kinds whose raw ids are not refused for having 32 hex digits, and so can be hashed twice by mistake.
const AMBIGUOUS: [IdKind; 2] = [IdKind::Oaid, IdKind::AndroidId];

pub struct Rows<'a> {
    pub report: &'a mut Report,
    pub file: String,
    /// `None` unless the rows name their audiences.
    pub tags: Option<Tags>,
    take: Take<'a>,
    row: Row,
    rows_before_file: u64,
    /// For each of `AMBIGUOUS`, the present file's raw ids and how many of them look like MD5s.
    hashed: [(u64, u64); 2],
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
            hashed: Default::default(),
        }
    }

    pub fn begin_file(&mut self, name: &str) {
        name.clone_into(&mut self.file);
        self.report.files += 1;
        self.rows_before_file = self.report.rows;
    }

    pub fn end_file(&mut self) {
        for (kind, (all, like_md5)) in AMBIGUOUS.into_iter().zip(std::mem::take(&mut self.hashed)) {
            if like_md5 * 2 > all {
                self.report.warn(format!(
                    "{}: {like_md5} of {all} raw `{}` ids have 32 hex digits. If they are MD5s already, they were \
                     hashed twice and will match nothing: import them as `{}`",
                    self.file,
                    IdType::Raw(kind),
                    IdType::Md5(kind)
                ));
            }
        }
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
        let cell = Cell::read_from(value, source);
        if let (Cell::Id(_) | Cell::Odd(..), Some(IdType::Raw(kind))) = (&cell, source.id_type)
            && (source.is_stated || kind == IdKind::Oaid)
            && let Some(at) = AMBIGUOUS.iter().position(|&ambiguous| ambiguous == kind)
        {
            self.hashed[at].0 += 1;
            self.hashed[at].1 += u64::from(shape::is_md5(value));
        }
        cell
    }

    pub fn cell(&mut self, cell: Cell, value: &str) {
        match cell {
            Cell::Blank => {}
            Cell::Heading => self.row.is_heading = true,
            Cell::Id(digest) | Cell::Odd(digest, _) => self.row.ids.push(digest),
            Cell::Junk => {
                self.row.has_junk = true;
                self.report.junk.note(&self.file, self.row.line, || None);
            }
            Cell::Bad(cause) => self.fault(value, cause),
        }
    }

    /// A row is one bad line however many faults it has. Its good ids still count.
    pub fn fault(&mut self, value: &str, cause: impl Display) {
        if !std::mem::replace(&mut self.row.is_bad, true) {
            self.report.bad.note(&self.file, self.row.line, || Some(format!("{} {cause}", text::quoted(value))));
        }
    }

    pub fn tag_list(&mut self, list: &str) -> Result<()> {
        for name in Tags::split(list) {
            let Some(tags) = &mut self.tags else { break };
            match tags.number(name)? {
                Some(number) => self.row.tags.push(number),
                None => self.fault(name, "cannot name an audience: use letters, digits, `_`, `-` and `.`, in UTF-8"),
            }
        }
        Ok(())
    }

    pub fn end_row(&mut self) -> Result<()> {
        let Self { row, report, file, .. } = self;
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
