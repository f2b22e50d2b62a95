//! Records what became of each id of a request, so that an explanation can show it. Ordinary requests keep no trace.

use serde::{Deserialize, Serialize};

use super::{Digest, IdKind};

/// One id that a request carried, and why it was dropped if it was.
#[derive(Clone, Debug, PartialEq)]
pub struct TracedId {
    /// The id's kind, or `None` if the request gave a kind that we don't know.
    pub kind: Option<IdKind>,
    pub digest: Option<Digest>,
    pub dropped: Option<Dropped>,
}

/// Why an id of a request was not used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropped {
    Junk,
    NotAnMd5,
    Doubtful,
    UnknownKind,
}

impl Dropped {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Junk => "millions of devices report this value",
            Self::NotAnMd5 => "it is not an MD5",
            Self::Doubtful => "the medium lists it as doubtful",
            Self::UnknownKind => "its type is not known",
        }
    }
}
