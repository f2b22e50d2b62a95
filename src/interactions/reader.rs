//! Reads log files as one, in order of time.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;

use super::{Interaction, VERSION};
use crate::{limits, text};

/// A log's file and the rotated ones beside it, whose names start with its name.
pub fn files_of(log: &Path) -> Vec<PathBuf> {
    let folder = log.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let name = log.file_name().unwrap_or_default().as_encoded_bytes();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let alike = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(name));
    let mut files = Vec::from_iter(alike.map(|entry| entry.path()).filter(|path| path.is_file()));
    files.sort();
    files
}

pub struct Reader {
    sources: Vec<(Source, Option<Interaction>)>,
    /// Lines without this are passed over unparsed.
    needle: String,
    /// Where each of the first few unreadable lines is, and why. A crash or a copy may have cut one short.
    faults: Vec<String>,
    bad_lines: u64,
}

struct Source {
    path: PathBuf,
    text: Box<dyn BufRead>,
    line: u64,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Reader {
    /// `-` is standard input. Only lines that may be of `request_id` are parsed, if it is given.
    pub fn open(files: &[PathBuf], request_id: Option<&str>) -> Result<Self> {
        let needle = request_id.map(serde_json::to_string).transpose()?.unwrap_or_default();
        let mut reader = Self { sources: Vec::new(), needle, faults: Vec::new(), bad_lines: 0 };
        for (place, path) in files.iter().enumerate() {
            ensure!(!files[..place].contains(path), "{} is named twice", path.display());
            let mut source = Source::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let first = reader.read(&mut source, true)?;
            reader.sources.push((source, first));
        }
        Ok(reader)
    }

    pub fn next(&mut self) -> Result<Option<Interaction>> {
        let times = self.sources.iter().enumerate().filter_map(|(place, (_, next))| Some((next.as_ref()?.time, place)));
        let Some((_, place)) = times.min() else { return Ok(None) };
        let (mut source, interaction) = self.sources.remove(place);
        let following = self.read(&mut source, false)?;
        self.sources.insert(place, (source, following));
        Ok(interaction)
    }

    pub fn warning(&self) -> Option<String> {
        (self.bad_lines > 0)
            .then(|| format!("{} unreadable lines were left out: {}", self.bad_lines, self.faults.join("; ")))
    }

    /// At its start, a file must soon show that it is a log.
    fn read(&mut self, source: &mut Source, mut is_in_doubt: bool) -> Result<Option<Interaction>> {
        let (mut line, bad_before) = (String::new(), self.bad_lines);
        while source.read_line(&mut line)? {
            if line.trim().is_empty() || !is_in_doubt && !line.contains(&self.needle) {
                continue;
            }
            match source.parse(&line)? {
                Ok(interaction) if line.contains(&self.needle) => return Ok(Some(interaction)),
                Ok(_) => is_in_doubt = false,
                Err(fault) => {
                    self.faults.extend((self.faults.len() < limits::REASONS_LISTED).then_some(fault));
                    self.bad_lines += 1;
                }
            }
            if is_in_doubt && self.bad_lines - bad_before > limits::TITLE_LINES as u64 {
                break;
            }
        }
        if is_in_doubt && self.bad_lines > bad_before {
            let remedy =
                "each line must be one JSON object, as the server wrote it, and a gzip file's name must end in .gz";
            bail!("{} is not an interaction log: {remedy}", source.path.display());
        }
        Ok(None)
    }
}

impl Source {
    fn open(path: &Path) -> io::Result<Self> {
        let bytes: Box<dyn Read> = match path.extension() {
            _ if path == Path::new("-") => Box::new(io::stdin()),
            Some(extension) if extension == "gz" => Box::new(MultiGzDecoder::new(File::open(path)?)),
            _ => Box::new(File::open(path)?),
        };
        Ok(Self { path: path.into(), text: Box::new(BufReader::with_capacity(1 << 16, text::decoded(bytes))), line: 0 })
    }

    /// Returns false at the end.
    fn read_line(&mut self, line: &mut String) -> Result<bool> {
        line.clear();
        self.line += 1;
        let mut within = (&mut self.text).take(limits::LOGGED_LINE_BYTES + 1);
        let read = within.read_line(line);
        ensure!(within.limit() > 0, "{}: a line may have at most {} bytes", self.place(), limits::LOGGED_LINE_BYTES);
        Ok(read.with_context(|| format!("cannot read {}", self.place()))? > 0)
    }

    /// The inner error is of this line alone.
    fn parse(&self, line: &str) -> Result<Result<Interaction, String>> {
        let parsed = serde_json::from_str::<Interaction>(line);
        let versioned = || serde_json::from_str::<Versioned>(line).map_or(VERSION, |line| line.version);
        let format = parsed.as_ref().map_or_else(|_| versioned(), |interaction| interaction.version);
        ensure!(format == VERSION, "{}: this line has format {format}, which needs a later rta-edge", self.place());
        Ok(parsed.map_err(|error| format!("{}: {}", self.place(), text::quoted(&error.to_string()))))
    }

    fn place(&self) -> String {
        format!("{}:{}", self.path.display(), self.line)
    }
}
