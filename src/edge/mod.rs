//! The listener that the media call: one thread for each core, each with its own sockets, wheel and cache.
//! This is the only folder that knows monoio.

mod bidder;
mod caps;
mod connection;
mod driver;
mod figures;
mod http;
mod listener;
mod outbox;
mod signal;
mod snapshot;
mod ticket;
mod wheel;
mod worker;

use std::{
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
pub use driver::Driver;
pub use figures::{ChannelFigures, DEGRADED, Figures, OUTCOMES};
pub use http::STATUSES;
pub use listener::{bind_alone, check_free};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
pub use snapshot::Snapshot;

use crate::{
    config::Settings,
    store::{Inbox, Store},
    telemetry::PerWorker,
};

/// What all workers, and the threads that control them, have in common.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub snapshot: ArcSwap<Snapshot>,
    pub store: Store,
    pub figures: PerWorker<Figures>,
    pub channel_figures: Vec<PerWorker<ChannelFigures>>,
    stopping: AtomicBool,
}

impl Shared {
    pub fn new(settings: Arc<Settings>, snapshot: Snapshot, store: Store) -> Self {
        Self {
            snapshot: ArcSwap::from_pointee(snapshot),
            store,
            figures: PerWorker::new(settings.workers),
            channel_figures: settings.channels.iter().map(|_| PerWorker::new(settings.workers)).collect(),
            stopping: AtomicBool::new(false),
            settings,
        }
    }
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    pub drivers: Vec<Driver>,
}

impl Workers {
    /// Starts one worker for each inbox, and returns once all accept connections.
    pub fn start(shared: &Arc<Shared>, inboxes: Vec<(Arc<Inbox>, UnixStream)>) -> Result<Self> {
        let listeners = listener::bind_shared(shared.settings.listen, inboxes.len())?;
        let allowed = sched_getaffinity(None).context("cannot read which cores this process may use")?;
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).cycle();
        let (started, reports) = mpsc::channel();
        let mut threads = Vec::new();
        for (number, ((listener, (inbox, bell)), core)) in listeners.into_iter().zip(inboxes).zip(cores).enumerate() {
            let (shared, started) = (shared.clone(), started.clone());
            let work = move || {
                if shared.settings.pin_workers {
                    pin_to(core);
                }
                worker::run(number, shared, listener, inbox, bell, started);
            };
            threads.push(thread::Builder::new().name(format!("worker-{number}")).spawn(work)?);
        }
        let drivers = reports.iter().take(threads.len()).collect::<Result<_, _>>().context("cannot start a worker")?;
        Ok(Self { shared: shared.clone(), threads, drivers })
    }

    /// Stops accepting, answers what has arrived, and returns.
    pub fn stop(self) {
        self.shared.stopping.store(true, Relaxed);
        for thread in self.threads {
            let _ = thread.join();
        }
    }
}

fn pin_to(core: usize) {
    let mut only = CpuSet::new();
    only.set(core);
    if let Err(error) = sched_setaffinity(None, &only) {
        tracing::warn!("cannot pin a worker to core {core}, so it runs on any: {error}");
    }
}
