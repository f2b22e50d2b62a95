//! Keeps room on the admin listener, so that a pause or a health check gets through whatever other clients do.
//!
//! At the limit on connections, the one that has gone longest without a request is closed for the new one. Fewer
//! ordinary requests may be under way than there may be connections, so there is always such a connection.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use crate::limits;

/// The admin listener's open connections.
#[derive(Default)]
pub struct Connections {
    open: Mutex<Slab<Activity>>,
}

/// Whether one connection is idle, and the signal that tells it to close.
struct Activity {
    /// `None` while a request is under way.
    idle_since: Option<Instant>,
    evicted: Arc<Notify>,
}

/// One connection's slot in `Connections`, which is free again when this is dropped.
pub struct Connection {
    all: Arc<Connections>,
    key: usize,
    evicted: Arc<Notify>,
}

/// Keeps a connection from being closed for another, until this is dropped.
pub struct Busy(Arc<Connection>);

impl Connections {
    /// Waits until there is room for one more connection.
    pub async fn admit(self: &Arc<Self>) -> Connection {
        while self.open.lock().len() >= limits::ADMIN_CONNECTIONS {
            if self.evict_the_longest_idle() {
                tokio::task::yield_now().await;
            } else {
                tokio::time::sleep(limits::ADMIN_IDLE_GRACE / 10).await;
            }
        }
        let evicted = Arc::new(Notify::new());
        let key = self.open.lock().insert(Activity { idle_since: Some(Instant::now()), evicted: evicted.clone() });
        Connection { all: self.clone(), key, evicted }
    }

    /// Tells the connection that has been idle longest to close. Returns false if none has been idle for long enough.
    fn evict_the_longest_idle(&self) -> bool {
        let open = self.open.lock();
        let idle = open.iter().filter_map(|(_, activity)| Some((activity.idle_since?, &activity.evicted)));
        let longest = idle.min_by_key(|(since, _)| *since);
        let due = longest.filter(|(since, _)| since.elapsed() >= limits::ADMIN_IDLE_GRACE);
        due.inspect(|(_, evicted)| evicted.notify_one()).is_some()
    }

    pub async fn all_closed(&self) {
        while !self.open.lock().is_empty() {
            tokio::time::sleep(limits::ADMIN_IDLE_GRACE / 10).await;
        }
    }
}

impl Connection {
    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.all.open.lock()[self.key].idle_since = None;
        Busy(self.clone())
    }

    /// Resolves when the connection must close to make room.
    pub async fn evicted(&self) {
        loop {
            self.evicted.notified().await;
            // A request may have begun since the connection was chosen.
            if self.all.open.lock()[self.key].idle_since.is_some() {
                return;
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.open.lock().remove(self.key);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.all.open.lock()[self.0.key].idle_since = Some(Instant::now());
    }
}
