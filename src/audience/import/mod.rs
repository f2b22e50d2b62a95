//! Reads users' id files.
//!
//! `files` and `unpack` turn paths into streams of bytes; `lines` turns those into lines; `table`, `json` and
//! `package` find the ids in them; `rows` counts what they find and hands it on; `collect` gathers it for the index.

mod allowance;
mod binary;
mod cell;
mod collect;
mod columns;
mod compression;
mod decoration;
mod file_checks;
mod files;
mod json;
mod layout;
mod lines;
mod manifest;
mod memberships;
mod package;
pub mod progress;
mod quoting;
mod records;
mod report;
mod rows;
mod table;
mod tags;
mod unpack;

use std::{io::Read, path::PathBuf};

pub use allowance::Allowance;
use anyhow::{Result, bail, ensure};
pub use cell::{Cause, Cell};
pub use collect::{from_files, from_manifest, from_tags};
pub use columns::{Column, Mapping};
use files::Input;
use indicatif::ProgressBar;
use lines::Lines;
pub use report::Report;
use rows::Rows;

use crate::{
    device::{Digest, IdType},
    limits,
};

/// What the user says about the files.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub id_type: Option<IdType>,
    pub columns: Vec<Mapping>,
    /// The column that names each row's audiences.
    pub tags: Option<Column>,
    pub max_bad_percent: u8,
}

/// Hands every usable id of the files, folders and `-` to `take`, duplicates too, in bounded memory.
///
/// Damage and too many bad lines show only at the end, so nothing taken may be put to use until this returns `Ok`.
pub fn stream(
    paths: &[PathBuf],
    options: &Options,
    report: &mut Report,
    mut take: impl FnMut(Digest) -> Result<()>,
) -> Result<()> {
    let inputs = files::list(paths, report)?;
    let mut take = |id, _: &[u32]| take(id);
    read(&inputs, options, &progress::reading(&inputs), &mut Rows::new(report, &mut take))
}

/// Reads inputs that stand or fall together.
fn read(inputs: &[Input], options: &Options, bar: &ProgressBar, rows: &mut Rows) -> Result<()> {
    let before = rows.report.totals();
    for input in inputs {
        unpack::each_file(input, bar, rows, &mut |file, bytes, rows| {
            // Each archive is checked by itself too, but archives within archives multiply.
            let has_room = rows.report.files < limits::FILES_PER_IMPORT as u64;
            ensure!(has_room, "there are more than {} files", limits::FILES_PER_IMPORT);
            rows.begin_file(&file.name);
            read_text(bytes, options, rows)?;
            rows.end_file()?;
            ensure!(
                file.may_be_empty || rows.file_has_rows(),
                "the file is empty, or has only a header{}",
                file.remedy_if_empty()
            );
            Ok(())
        })?;
    }
    rows.report.check_since(before, options.max_bad_percent)
}

fn read_text(bytes: &mut dyn Read, options: &Options, rows: &mut Rows) -> Result<()> {
    let (sample, lines) = Lines::sampled(bytes)?;
    let first_lines = || sample.lines().map(cell::trimmed).filter(|line| !line.is_empty()).take(5);
    if binary::is_binary(&sample) {
        bail!("this is a binary file, or UTF-16 with no byte order mark; save it as UTF-8 text")
    } else if first_lines().any(json::is_object) {
        json::read(lines, options, rows)
    } else if first_lines().next().is_some_and(json::starts_document) {
        bail!("this is JSON, but not JSON Lines, which has one object a line; `jq -c '.[]'` converts an array")
    } else if first_lines().any(package::is_line) {
        package::read(lines, options, rows)
    } else {
        table::read(&sample, lines, options, rows)
    }
}
