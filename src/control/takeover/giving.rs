//! The running server's side of a takeover.

use std::{
    net::TcpListener,
    os::{fd::AsFd, unix::net::UnixListener},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Message, OfferDetails, StoreIdentity, VERSION,
    link::{Link, SOCKETS_PER_CALL},
    meeting_place,
};
use crate::{
    control::{Control, publisher::Replacement, server::wait_until},
    edge::{DetachedConnection, Shared, WorkerMode},
    limits,
    store::Entry,
    telemetry::Throttle,
};

const ENTRIES_PER_MESSAGE: usize = 8192;
/// Copying goes on in passes until one has fewer changes than this, so that the last is quick.
const FEW_CHANGES: usize = 2000;
const MOST_PASSES: usize = 8;
/// How long connections that have left wait for those still within a request. Such a request is then decided with
/// the tables sealed, and gets no bid that the node would have to count.
const GATHERING_TIME: Duration = Duration::from_millis(10);
const EVENTS_TIME: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_micros(250);

/// Stands until a successor has taken over, or it is withdrawn.
pub struct Offer {
    /// Locked from the moment that workers stop serving until it is clear who goes on.
    is_open: Arc<Mutex<bool>>,
    taken: oneshot::Receiver<Successor>,
}

/// It serves already, and waits for the remaining connections and the store's file.
pub struct Successor(Link);

struct Giver {
    control: Arc<Control>,
    is_open: Arc<Mutex<bool>>,
    takeover_listener: UnixListener,
    /// The admin listener, and then the workers'.
    listeners: Vec<Arc<TcpListener>>,
}

impl Offer {
    /// `takeover_listener` is the predecessor's, if there was one.
    pub fn make(
        control: Arc<Control>,
        takeover_listener: Option<UnixListener>,
        listeners: Vec<Arc<TcpListener>>,
    ) -> Result<Self> {
        let bind = || UnixListener::bind_addr(&meeting_place(control.shared.settings.listen)?);
        let takeover_listener = takeover_listener.map_or_else(bind, Ok).context("cannot listen for a takeover")?;
        let (is_open, (took, taken)) = (Arc::new(Mutex::new(true)), oneshot::channel());
        let giver = Giver { control, is_open: is_open.clone(), takeover_listener, listeners };
        thread::Builder::new().name("takeover".into()).spawn(move || took.send(giver.run()))?;
        Ok(Self { is_open, taken })
    }

    /// It can be given up at any point.
    pub async fn taken(&mut self) -> Option<Successor> {
        (&mut self.taken).await.ok()
    }

    /// Returns the successor, if it is too late for that.
    pub fn withdraw(self) -> Option<Successor> {
        let was_open = std::mem::replace(&mut *self.is_open.lock(), false);
        if was_open { None } else { self.taken.blocking_recv().ok() }
    }
}

impl Giver {
    fn run(self) -> Successor {
        let mut log = Throttle::default();
        loop {
            match self.takeover_listener.accept().map_err(Into::into).and_then(|(stream, _)| Link::new(stream)) {
                Ok(link) => match self.give(&link) {
                    Ok(()) => return Successor(link),
                    Err(error) => tracing::error!("the takeover failed, and this server goes on: {error:#}"),
                },
                Err(error) => {
                    if log.allows(Instant::now()) {
                        tracing::warn!("a takeover was refused: {error:#}");
                    }
                    thread::sleep(Duration::from_millis(20));
                }
            }
        }
    }

    fn give(&self, link: &Link) -> Result<()> {
        tracing::info!("process {} is preparing to take over", link.peer);
        self.control.set_replacement(Replacement::Loading);
        self.prepare(link).and_then(|with_tables| self.hand_over(link, with_tables)).inspect_err(|_| self.undo())
    }

    fn undo(&self) {
        self.control.shared.store.tables().iter().for_each(|table| table.stop_copying());
        self.control.take_back_switches();
        self.control.set_replacement(Replacement::None);
    }

    /// Requests are answered as usual meanwhile. Returns whether the successor takes the tables.
    fn prepare(&self, link: &Link) -> Result<bool> {
        let shared = &self.control.shared;
        let offer = OfferDetails {
            version: VERSION,
            tenants: self.control.state().loaded.tenants.keys().cloned().collect(),
            store: StoreIdentity::of(&shared.settings),
            reaches_redis: shared.store.redis().is_some_and(|redis| redis.partitions_up() > 0),
        };
        let listeners =
            [self.takeover_listener.as_fd()].into_iter().chain(self.listeners.iter().map(|listener| listener.as_fd()));
        link.set_timeout(limits::TAKEOVER_LOAD_TIME)?;
        link.send(Message::Offer(offer), &[], &Vec::from_iter(listeners))?;
        let loaded = link.expect(|message| matches!(message, Message::Loaded { .. }))?;
        let with_tables = matches!(loaded, Message::Loaded { wants_tables: true });

        link.set_timeout(limits::TAKEOVER_STEP_TIME)?;
        let copy = || if with_tables { copy_tables(link, shared) } else { Ok(0) };
        copy()?;
        link.say(Message::Copied)?;
        link.expect(|message| matches!(message, Message::Prepared))?;
        for _ in 0..MOST_PASSES {
            if copy()? < FEW_CHANGES {
                break;
            }
        }
        Ok(with_tables)
    }

    fn hand_over(&self, link: &Link, with_tables: bool) -> Result<()> {
        let (shared, mut is_open) = (&self.control.shared, self.is_open.lock());
        anyhow::ensure!(*is_open, "this server is stopping");
        link.set_timeout(limits::TAKEOVER_STALL_TIME)?;
        self.control.hand_over_switches();
        shared.set_mode(WorkerMode::HandOver);
        let mut sent = Vec::new();
        let mut conclude = || {
            send_connections(link, shared, GATHERING_TIME, &mut sent)?;
            if with_tables {
                // The embedded store takes events in microseconds, but only until the seal.
                wait_until(EVENTS_TIME, || shared.store.redis().is_some() || shared.store.tracker.pending() == 0);
                let seal = || shared.store.tables().iter().for_each(|table| table.seal());
                // Its totals of the day's delivery go with the tables.
                if shared.store.redis().is_some() {
                    seal()
                } else {
                    self.control.steer_and(seal)
                }
                copy_tables(link, shared)?;
            }
            link.say(Message::Yours { pauses: Arc::unwrap_or_clone(self.control.state().pauses.items) })?;
            // The successor serves only if its word goes through. Closing our ear settles whether it has.
            let hear = || link.expect(|message| matches!(message, Message::Serving));
            hear().or_else(|error| {
                link.stop_listening();
                hear().map_err(|_| error)
            })
        };
        let outcome = conclude().map(drop);
        *is_open = outcome.is_err();
        if outcome.is_err() {
            self.undo();
            shared.resume(sent);
        }
        outcome
    }
}

impl Successor {
    pub fn process(&self) -> u32 {
        self.0.peer
    }

    /// Those that are still within a request, or owed a reply, go as soon as they are not.
    pub fn send_last_connections(&self, shared: &Shared) {
        let longest = limits::STOP_WAIT.max(shared.settings.longest_deadline() * 2);
        if let Err(error) = send_connections(&self.0, shared, longest, &mut Vec::new()) {
            tracing::error!("cannot hand over the last connections: {error:#}");
        }
    }

    /// Call once the store's file is closed.
    pub fn part(self) {
        let _ = self.0.say(Message::Done);
    }
}

/// Returns the number of entries sent.
fn copy_tables(link: &Link, shared: &Shared) -> Result<usize> {
    let (mut entries, mut total) = (Vec::new(), 0);
    for (number, table) in shared.store.tables().into_iter().enumerate() {
        for (place, mut shard) in (1..).zip(table.shards_from(0)) {
            shard.copy_into(&mut entries);
            drop(shard);
            if entries.len() >= ENTRIES_PER_MESSAGE || (place == table.shard_count() && !entries.is_empty()) {
                link.send(Message::Entries { table: number }, &Entry::encode_all(&entries), &[])?;
                total += entries.drain(..).len();
            }
        }
    }
    Ok(total)
}

/// Goes on until the workers have none left, or for `longest`. All that are taken from the workers end up in `sent`.
fn send_connections(link: &Link, shared: &Shared, longest: Duration, sent: &mut Vec<DetachedConnection>) -> Result<()> {
    let give_up = Instant::now() + longest;
    loop {
        let (is_last, first) = (shared.has_handed_over() || Instant::now() >= give_up, sent.len());
        sent.extend(shared.take_departures());
        for detached_connections in sent[first..].chunks(SOCKETS_PER_CALL) {
            let lengths =
                detached_connections.iter().map(|detached_connection| detached_connection.unframed.len()).collect();
            let bytes = Vec::from_iter(
                detached_connections.iter().flat_map(|detached_connection| &detached_connection.unframed).copied(),
            );
            let sockets = Vec::from_iter(
                detached_connections.iter().map(|detached_connection| detached_connection.socket.as_fd()),
            );
            link.send(Message::Connections { lengths }, &bytes, &sockets)?;
        }
        if is_last {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}
