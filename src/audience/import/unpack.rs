//! Opens zips and compressed files, which are known by their first bytes and not by their names.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use zip::ZipArchive;

use super::{
    binary::{self, SAVE_AS_CSV},
    compression::Compression,
    files::{self, Input, Origin},
    rows::Rows,
};
use crate::{limits, text};

const ZIPS: [&[u8]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];
const SIGNATURE_BYTES: u64 = 512;

/// The callback that reads one unpacked file.
type Visit<'a> = &'a mut dyn FnMut(&Origin, &mut dyn Read, &mut Rows) -> Result<()>;

/// Unpacks the input, and calls `visit` for each file in it that is not itself an archive. `visit` must read to the
/// end, where the checksums are.
pub fn each_file(input: &Input, bar: &ProgressBar, rows: &mut Rows, visit: Visit) -> Result<()> {
    let Input { path, bytes, origin } = input;
    let Some(path) = path else { return unpack(origin, &mut bar.wrap_read(io::stdin().lock()), 0, rows, visit) };
    let mut file = File::open(path).with_context(|| origin.name.clone())?;
    if bytes.is_some() {
        let start = signature(&mut file).and_then(|start| file.rewind().map(|()| start));
        if is_zip(&start.with_context(|| origin.name.clone())?) {
            return unzip(origin, ProgressReader { file, bar }, 0, rows, visit);
        }
    }
    unpack(origin, &mut bar.wrap_read(file), 0, rows, visit)
}

/// Reads the first bytes of a stream, by which its format is recognised.
fn signature(bytes: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    bytes.take(SIGNATURE_BYTES).read_to_end(&mut start).map(|_| start)
}

fn is_zip(start: &[u8]) -> bool {
    ZIPS.iter().any(|zip| start.starts_with(zip))
}

fn unpack(origin: &Origin, bytes: &mut dyn Read, depth: usize, rows: &mut Rows, visit: Visit) -> Result<()> {
    let name = &origin.name;
    ensure!(depth <= limits::ARCHIVE_DEPTH, "{name}: archives are nested more than {} deep", limits::ARCHIVE_DEPTH);
    let start = signature(bytes).with_context(|| name.clone())?;
    let mut bytes = start.as_slice().chain(bytes);
    if let Some(compression) = Compression::detect(&start) {
        let decoder = compression.decoder(bytes).with_context(|| name.clone())?;
        unpack(origin, &mut ArchiveReader(decoder), depth + 1, rows, visit)
    } else if is_zip(&start) {
        let copy =
            copy_to_temporary_file(bytes).with_context(|| format!("{name}: copying the zip to a temporary file"))?;
        unzip(origin, copy, depth, rows, visit)
    } else if let Some(format) = binary::unread_format(&start) {
        bail!("{name}: {format}")
    } else {
        visit(origin, &mut bytes, rows).with_context(|| name.clone())
    }
}

/// Copies a stream to a temporary file, because reading a zip needs to seek.
fn copy_to_temporary_file(bytes: impl Read) -> Result<File> {
    let mut copy = tempfile::tempfile()?;
    let length = io::copy(&mut bytes.take(limits::COPIED_ZIP_BYTES + 1), &mut copy)?;
    ensure!(length <= limits::COPIED_ZIP_BYTES, "it has more than {} bytes", limits::COPIED_ZIP_BYTES);
    Ok(copy)
}

fn unzip(origin: &Origin, file: impl Read + Seek, depth: usize, rows: &mut Rows, visit: Visit) -> Result<()> {
    let name = &origin.name;
    let damaged = |cause: &dyn std::fmt::Display| anyhow!("{name}: the zip is truncated or damaged ({cause})");
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|error| damaged(&error))?;
    // What is left of a truncated zip may end with a whole zip that was stored in it.
    ensure!(archive.offset() == 0, damaged(&"its directory is missing"));
    ensure!(!archive.has_duplicate_names(), "{name}: the zip has two files of the same name");
    ensure!(archive.len() <= limits::FILES_PER_IMPORT, "{name}: it has more than {} files", limits::FILES_PER_IMPORT);
    let has = |entry| archive.index_for_name(entry).is_some();
    ensure!(
        !has("xl/workbook.xml") && !has("xl/workbook.bin"),
        "{name}: this is an Excel workbook (.xlsx); {SAVE_AS_CSV}"
    );
    let is_document = has("[Content_Types].xml") || has("META-INF/manifest.xml");
    ensure!(!is_document, "{name}: this is a spreadsheet or another office document; {SAVE_AS_CSV}");
    let finished_folders: Vec<String> = (archive.file_names_raw())
        .filter_map(|entry| entry.strip_suffix(files::SUCCESS_MARKER.as_bytes()))
        .map(|folder| String::from_utf8_lossy(folder).into())
        .collect();

    let mut has_files = false;
    for at in 0..archive.len() {
        let path = String::from_utf8_lossy(archive.by_index_data(at).map_err(|error| damaged(&error))?.name_raw())
            .into_owned();
        let name = format!("{name}/{}", text::one_line(&path));
        if path.ends_with(['/', '\\']) {
            continue;
        }
        if path.split(['/', '\\']).any(files::is_hidden) {
            rows.report.hidden.add(|| name);
            continue;
        }
        let entry =
            archive.by_index(at).with_context(|| format!("{name}: cannot unpack it; try another unzip program"))?;
        let may_be_empty =
            finished_folders.iter().any(|folder| path.starts_with(folder)) || files::is_numbered_part(&path);
        unpack(&Origin { name, may_be_empty }, &mut ArchiveReader(entry), depth + 1, rows, visit)?;
        has_files = true;
    }
    ensure!(has_files, "{name}: the zip is empty, or has only hidden files");
    Ok(())
}

/// Wraps a decompressor, and rewords its errors to say that the archive is truncated or damaged.
struct ArchiveReader<R>(R);

impl<R: Read> Read for ArchiveReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::other(format!("the archive is truncated or damaged ({error})")),
        })
    }
}

/// A file that advances the progress bar as it is read. indicatif's own wrapper would also move it at each seek.
struct ProgressReader<'a> {
    file: File,
    bar: &'a ProgressBar,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&length| self.bar.inc(length as u64))
    }
}

impl Seek for ProgressReader<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
