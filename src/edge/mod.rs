//! The listener that the media call: one thread for each core, each with its own sockets, wheel and cache.

mod bidder;
mod caps;
mod connection;
mod facts;
mod figures;
mod http;
mod listener;
mod outbox;
mod snapshot;
mod ticket;
mod traffic;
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
pub use figures::{ChannelFigures, DEGRADED, Figures, OUTCOMES};
pub use http::STATUSES;
pub use listener::{bind_alone, check_free};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
pub use snapshot::Snapshot;
use worker::Worker;

use crate::{
    config::Settings,
    net::Driver,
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
    /// One for each worker.
    inboxes: Vec<Arc<Inbox>>,
    stopping: AtomicBool,
}

impl Shared {
    pub fn new(settings: Arc<Settings>, snapshot: Snapshot, store: Store, inboxes: Vec<Arc<Inbox>>) -> Self {
        Self {
            snapshot: ArcSwap::from_pointee(snapshot),
            store,
            figures: PerWorker::new(settings.workers),
            channel_figures: settings.channels.iter().map(|_| PerWorker::new(settings.workers)).collect(),
            stopping: AtomicBool::new(false),
            inboxes,
            settings,
        }
    }

    /// Every later request is decided by it. An idle worker is woken, so that it lets go of the last one.
    pub fn publish(&self, snapshot: Snapshot) {
        self.snapshot.store(snapshot.into());
        self.wake_workers();
    }

    fn wake_workers(&self) {
        self.inboxes.iter().for_each(|inbox| inbox.wake());
    }
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    pub drivers: Vec<Driver>,
}

impl Workers {
    /// Starts one worker for each inbox, given its bell, and returns once all accept connections.
    pub fn start(shared: &Arc<Shared>, bells: Vec<UnixStream>) -> Result<Self> {
        let listeners = listener::bind_shared(shared.settings.listen, bells.len())?;
        let allowed = sched_getaffinity(None).context("cannot read which cores this process may use")?;
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).cycle();
        let (started, reports) = mpsc::channel();
        let mut threads = Vec::new();
        for (number, ((listener, bell), core)) in listeners.into_iter().zip(bells).zip(cores).enumerate() {
            let (shared, started) = (shared.clone(), started.clone());
            let work = move || {
                if shared.settings.pin_workers {
                    pin_to(core);
                }
                match Worker::new(number, shared, listener, bell) {
                    Ok((worker, driver)) => {
                        let _ = started.send(Ok(driver));
                        // Going on without it would leave a socket that takes connections and never answers.
                        worker.run().expect("a worker cannot wait for its sockets");
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            };
            threads.push(thread::Builder::new().name(format!("worker-{number}")).spawn(work)?);
        }
        let drivers = reports.iter().take(threads.len()).collect::<Result<_, _>>().context("cannot start a worker")?;
        Ok(Self { shared: shared.clone(), threads, drivers })
    }

    /// Stops accepting, answers what has arrived, and returns.
    pub fn stop(self) {
        self.shared.stopping.store(true, Relaxed);
        self.shared.wake_workers();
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
