//! The reasons for which a table of regions is refused.

use std::io;

use crate::{limits, text::quoted};

const FORM: &str = "write FIRST,LAST,REGION or NETWORK/LENGTH,REGION";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("this is a {0} archive; unpack it, and name the table that is in it")]
    Archive(&'static str),
    #[error("this is an Excel workbook; save it as CSV")]
    Workbook,
    #[error(
        "this is binary data, and not a whole MaxMind database (.mmdb); \
         use the text form of a .dat, .xdb, .ipdb or .BIN file, and unpack any compression but gzip"
    )]
    Binary,
    #[error("the MaxMind database is damaged: {0}")]
    Database(#[from] maxminddb::MaxMindDbError),
    #[error("a MaxMind database may have at most {0} bytes")]
    LargeDatabase(u64),
    #[error("no network of this MaxMind database has a place or a name")]
    EmptyDatabase,
    #[error("no row starts with an IP range; {FORM}")]
    NoRows,
    #[error("a table may have at most {} ranges", limits::REGION_ROWS)]
    TooManyRows,
    #[error("a row may have at most {} bytes; is a quote left open?", limits::LINE_BYTES)]
    LongRow,
    #[error("a quote is left open, on this line or before it")]
    OpenQuote,
    #[error("{} is not an IP address or range; {FORM}", quoted(.0))]
    NotARange(String),
    #[error("{} does not start where a network of that length does", quoted(.0))]
    HostBits(String),
    #[error("the first cell seems to be the row's number; take that column out")]
    RowNumber,
    #[error("this range mixes IPv4 and IPv6")]
    MixedFamilies,
    #[error("this range ends before it starts")]
    Reversed,
    #[error("{0} is a netmask; {FORM}")]
    Netmask(std::net::Ipv4Addr),
    #[error("this row names no region, though others do; {FORM}")]
    NoRegion,
    #[error("a row may name at most {} regions", limits::REGIONS_PER_ROW)]
    TooManyNames,
    #[error("the name {} is not valid text; save the file as UTF-8", quoted(.0))]
    Undecodable(String),
    #[error("this range overlaps that of line {0}, and is not within it")]
    Overlap(u32),
    #[error("line {0} gives this range other regions")]
    Conflict(u32),
}

/// An error, with the line that has it unless it is about the whole file.
#[derive(Debug)]
pub struct LocatedError {
    pub line: Option<u32>,
    pub error: Error,
}

impl Error {
    pub fn at(self, line: u32) -> LocatedError {
        LocatedError { line: Some(line), error: self }
    }
}

impl<E: Into<Error>> From<E> for LocatedError {
    fn from(error: E) -> Self {
        Self { line: None, error: error.into() }
    }
}
