//! Replaces a running server with a new process, with no connection closed and no count lost.
//!
//! The successor loads its audiences and copies the node's tables while its predecessor still serves. Then the
//! predecessor stops between requests, and sends the open sockets and the last changes. It keeps its own copy of each
//! socket until the successor says that it serves, so if anything fails before that, it simply goes on.
//!
//! docs/formats.md gives the messages. A later release must be able to take over from this one.

mod giving;
mod link;
mod taking;

use std::{
    collections::BTreeSet,
    io,
    net::SocketAddr,
    os::{
        linux::net::SocketAddrExt,
        unix::{fs::MetadataExt, net},
    },
};

pub use giving::{Offer, Successor};
use serde::{Deserialize, Serialize};
pub use taking::Predecessor;

use crate::{config::Settings, decide::Pause, store::Embedded};

const VERSION: u32 = 1;

/// In the order in which they are first sent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message {
    /// With the takeover listener, the admin listener and the workers' listeners.
    Offer(OfferDetails),
    /// From the successor.
    Loaded {
        wants_tables: bool,
    },
    Entries {
        table: usize,
    },
    Copied,
    /// From the successor: its workers are waiting.
    Prepared,
    /// With the sockets, and their unanswered bytes one after another.
    Connections {
        lengths: Vec<usize>,
    },
    /// The tables are whole and sealed.
    Yours {
        pauses: BTreeSet<Pause>,
    },
    /// From the successor. There is no way back after it.
    Serving,
    /// The last connection has been sent, and the store's file is closed.
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
struct OfferDetails {
    version: u32,
    /// Those in force.
    tenants: Vec<String>,
    store: StoreIdentity,
    reaches_redis: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoreIdentity {
    Redis,
    /// The device and inode of its file, if there is one yet.
    Embedded(Option<(u64, u64)>),
}

impl StoreIdentity {
    fn of(settings: &Settings) -> Self {
        let file = || Embedded::file(&settings.data_dir).metadata().ok().map(|file| (file.dev(), file.ino()));
        if settings.store.redis.is_some() { Self::Redis } else { Self::Embedded(file()) }
    }
}

/// An abstract name belongs to the network namespace, as the address itself does, and leaves no file behind.
fn meeting_place(listen: SocketAddr) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("rta-edge/takeover/{listen}"))
}
