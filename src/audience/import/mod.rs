//! Reads users' id files.

mod cell;
mod report;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
pub use cell::Cell;
pub use report::Report;

use crate::{
    device::{DigestKey, IdType},
    limits, text,
};

/// The distinct ids of the files, sorted.
pub fn read(files: &[PathBuf], id_type: Option<IdType>, report: &mut Report) -> Result<Vec<DigestKey>> {
    let mut keys = Vec::new();
    for file in files {
        read_lines(file, id_type, &mut keys, report).with_context(|| file.display().to_string())?;
    }
    keys.sort_unstable();
    keys.dedup();
    report.distinct = keys.len() as u64;
    Ok(keys)
}

fn read_lines(file: &Path, id_type: Option<IdType>, keys: &mut Vec<DigestKey>, report: &mut Report) -> Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, text::decoded(File::open(file)?));
    let (mut line, mut filled_lines) = (String::new(), 0);
    for number in 1.. {
        line.clear();
        if (&mut reader).take(limits::LINE_BYTES as u64).read_line(&mut line)? == 0 {
            break;
        }
        ensure!(line.len() < limits::LINE_BYTES, "line {number} is longer than {} bytes", limits::LINE_BYTES);
        match Cell::read(&line, id_type) {
            Cell::Blank => continue,
            Cell::Id(digest) => {
                report.ids += 1;
                keys.push(digest.key());
            }
            Cell::Junk => report.junk.note(file, number, || None),
            Cell::Bad(_) if filled_lines == 0 && !line.contains(|c: char| c.is_ascii_digit()) => {}
            Cell::Heading => {}
            Cell::Bad(cause) => {
                report.bad.note(file, number, || Some(format!("{} {cause}", text::quoted(line.trim()))))
            }
        }
        filled_lines += 1;
    }
    ensure!(filled_lines > 0, "the file is empty");
    Ok(())
}
