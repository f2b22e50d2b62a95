//! Reads one log file. A crash, a copy or `head` may have cut it short, so a bad line is only left out.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Interaction, VERSION};
use crate::{limits, text};

/// A parsed line, with a hash of its text by which copies in other files are recognised.
pub struct Line {
    pub interaction: Interaction,
    pub hash: u64,
}

/// An open log file, and the problems found in it so far.
pub struct LogFile {
    path: PathBuf,
    text: Box<dyn BufRead>,
    /// The wanted request id as JSON, or empty. Once one line has parsed, lines without it are skipped unparsed.
    needle: String,
    line_number: u64,
    /// The latest time of any line parsed, or `None` until one has parsed.
    latest: Option<Timestamp>,
    bad_lines: u64,
    /// The location and the error of each of the first few bad lines.
    parse_errors: Vec<String>,
    /// A warning, if the file is cut short.
    truncation_warning: Option<String>,
    /// A warning, if time goes backwards in the file.
    order_warning: Option<String>,
}

/// Only the version of a line, read when the whole line does not parse.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl LogFile {
    pub fn open(path: &Path, request_id: Option<&str>) -> Result<Self> {
        let file = || File::open(path).with_context(|| format!("cannot read {}", path.display()));
        let bytes: Box<dyn Read> = match path.extension() {
            _ if path == Path::new("-") => Box::new(io::stdin()),
            Some(extension) if extension == "gz" => Box::new(MultiGzDecoder::new(file()?)),
            _ => Box::new(file()?),
        };
        Ok(Self {
            path: path.into(),
            text: Box::new(BufReader::with_capacity(1 << 16, text::decoded(bytes))),
            needle: request_id.map(serde_json::to_string).transpose()?.unwrap_or_default(),
            line_number: 0,
            latest: None,
            bad_lines: 0,
            parse_errors: Vec::new(),
            truncation_warning: None,
            order_warning: None,
        })
    }

    pub fn next(&mut self) -> Result<Option<Line>> {
        let mut line = String::new();
        while (self.latest.is_some() || self.bad_lines <= limits::TITLE_LINES as u64) && self.read_line(&mut line)? {
            let is_wanted = line.contains(&self.needle);
            let line = line.trim();
            if !line.is_empty()
                && (is_wanted || self.latest.is_none())
                && let Some(interaction) = self.parse(line)?.filter(|_| is_wanted)
            {
                return Ok(Some(Line { interaction, hash: xxh3_64(line.as_bytes()) }));
            }
        }
        if let (None, Some(fault)) = (self.latest, self.parse_errors.first()) {
            let remedy =
                "a compressed log must be gzip with a name that ends in .gz, or come unpacked on standard input";
            bail!("{} is not an interaction log as the server writes one ({fault}); {remedy}", self.path.display());
        }
        Ok(None)
    }

    /// Reads the next line into `line`. Returns false at the end of the file.
    fn read_line(&mut self, line: &mut String) -> Result<bool> {
        line.clear();
        self.line_number += 1;
        let mut within = (&mut self.text).take(limits::LOGGED_LINE_BYTES + 1);
        let read = within.read_line(line);
        ensure!(within.limit() > 0, "{}: a line may have at most {} bytes", self.location(), limits::LOGGED_LINE_BYTES);
        if self.latest.is_some() && read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) {
            self.truncation_warning =
                Some(format!("{}: the file is cut short, and was read this far", self.location()));
            return Ok(false);
        }
        Ok(read.with_context(|| format!("cannot read {}", self.location()))? > 0)
    }

    /// Parses a line. Returns `None` for a bad line, and an error for one in another version of the format.
    fn parse(&mut self, line: &str) -> Result<Option<Interaction>> {
        let parsed = serde_json::from_str::<Interaction>(line);
        let versioned = || serde_json::from_str::<Versioned>(line).map_or(VERSION, |line| line.version);
        let version = parsed.as_ref().map_or_else(|_| versioned(), |interaction| interaction.version);
        ensure!(
            version == VERSION,
            "{}: this line has format {version}, which needs a later rta-edge",
            self.location()
        );
        match &parsed {
            Ok(interaction) => self.check_order(interaction.time),
            Err(_) if self.parse_errors.len() == limits::REASONS_LISTED => {}
            Err(error) => self.parse_errors.push(format!("{}: {}", self.location(), text::quoted(&error.to_string()))),
        }
        self.bad_lines += u64::from(parsed.is_err());
        Ok(parsed.ok())
    }

    /// Tracks the latest time, and warns if time goes backwards. A request is logged once it is answered, so lines are
    /// normally out of order by up to a deadline.
    fn check_order(&mut self, time: Timestamp) {
        let latest = self.latest.unwrap_or(time).max(time);
        if self.needle.is_empty()
            && self.order_warning.is_none()
            && time.duration_until(latest).unsigned_abs() > 2 * limits::DEADLINE
        {
            let remedy = "if files were joined, name each by itself, and they are merged by time";
            self.order_warning =
                Some(format!("{}: time goes backwards, so caps are replayed wrongly; {remedy}", self.location()));
        }
        self.latest = Some(latest);
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let bad = (self.bad_lines > 0)
            .then(|| format!("unreadable lines left out: {}; {}", self.bad_lines, self.parse_errors.join("; ")));
        [bad, self.truncation_warning.clone(), self.order_warning.clone()].into_iter().flatten()
    }

    fn location(&self) -> String {
        format!("{}:{}", self.path.display(), self.line_number)
    }
}
