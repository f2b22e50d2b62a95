//! Starts the store and the workers in order, and stops them.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use super::{Control, chores::Chores, publisher, read_pauses};
use crate::{
    config::Settings,
    edge::{Shared, Snapshot, Workers},
    limits,
    net::Driver,
    store::{Backend, Embedded, Inbox, LocalCounts, Store, Versions, redis::Cluster, unix_now},
};

/// One thread runs the Redis clients for this many workers.
const WORKERS_PER_STORE_THREAD: usize = 4;

pub struct Server {
    pub control: Arc<Control>,
    workers: Workers,
    chores: Chores,
    runtime: Runtime,
}

impl Server {
    /// Returns once requests are being answered.
    pub fn start(settings: Arc<Settings>) -> Result<Self> {
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        raise_open_file_limit();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(settings.workers.div_ceil(WORKERS_PER_STORE_THREAD))
            .thread_name("store")
            .enable_all()
            .build()?;
        let inboxes = (0..settings.workers).map(|_| Inbox::new().map(|(inbox, bell)| (Arc::new(inbox), bell)));
        let (inboxes, bells): (Vec<_>, Vec<_>) = inboxes.collect::<Result<_, _>>()?;
        let store = open_store(&settings, inboxes.clone(), &runtime)?;

        let pauses = read_pauses(&settings.data_dir)?;
        let loaded = publisher::load(&settings, &store, None).map_err(|reason| anyhow!(reason))?;
        if loaded.tenants.is_empty() && !loaded.outcome.refused.is_empty() {
            bail!("no tenant could be loaded\n{}", Vec::from_iter(loaded.outcome.refused.into_values()).join("\n"));
        }
        publisher::log(&loaded.outcome);
        pauses.iter().for_each(|pause| tracing::warn!("{pause} is paused; `rta-edge resume` restarts it"));

        let snapshot = Snapshot::new(loaded.plan.clone(), &pauses, None, settings.workers);
        let shared = Arc::new(Shared::new(settings, snapshot, store, inboxes));

        let workers = Workers::start(&shared, bells)?;
        if let Some(Driver::Epoll { why }) = workers.drivers.iter().find(|driver| **driver != Driver::IoUring) {
            tracing::warn!("io_uring is not available, so requests go through epoll and cost more CPU: {why}");
        }
        let control = Arc::new(Control::new(shared, workers.drivers.clone(), loaded, pauses));
        Ok(Self { chores: Chores::start(control.clone())?, control, workers, runtime })
    }

    pub fn stop(self) {
        self.workers.stop();
        self.chores.stop();
        let store = &self.control.shared.store;
        match &store.backend {
            Backend::Embedded(embedded) => {
                embedded.close(&store.local).unwrap_or_else(|error| tracing::error!("{error:#}"))
            }
            // Refunds may still be queued.
            Backend::Redis(redis) => {
                wait_until(Duration::from_millis(200), || redis.shards().iter().all(|shard| shard.queued() == 0));
            }
        }
        // A live write may still be waiting on its timers, and the process is about to end.
        std::mem::forget(self.runtime);
    }
}

fn open_store(settings: &Settings, inboxes: Vec<Arc<Inbox>>, runtime: &Runtime) -> Result<Store> {
    let versions = Arc::new(Versions::new());
    let local = LocalCounts::new(settings.store.max_local_counts, settings.store.redis.is_none());
    let backend = match &settings.store.redis {
        Some(redis) => {
            let redis =
                Cluster::start(redis, settings.longest_deadline(), inboxes, versions.clone(), runtime.handle())?;
            if !wait_until(limits::START_WAIT, || redis.is_healthy()) {
                tracing::warn!(
                    "starting without all of Redis; strategies that need it take their fallback until it answers"
                );
            }
            Backend::Redis(redis)
        }
        None => Backend::Embedded(
            Embedded::open(&settings.data_dir, &local, settings.store.max_live_ids, unix_now())?.into(),
        ),
    };
    Ok(Store { local, count_versions: versions, live_versions: Versions::new(), backend })
}

fn wait_until(longest: Duration, condition: impl Fn() -> bool) -> bool {
    let give_up = Instant::now() + longest;
    while !condition() && Instant::now() < give_up {
        thread::sleep(Duration::from_millis(5));
    }
    condition()
}

/// The usual soft limit of 1,024 is a fifth of the connections that one medium opens.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
