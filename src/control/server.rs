//! Starts the store and the workers in order, and stops them.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use super::{Control, Loaded, pauses, publisher};
use crate::{
    config::Settings,
    edge::{Driver, Shared, Snapshot, Workers},
    limits,
    store::{Inbox, LocalCounts, Refunds, Store, redis::Cluster, unix_now},
};

/// One thread runs the Redis clients for this many workers.
const WORKERS_PER_STORE_THREAD: usize = 4;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Server {
    pub control: Arc<Control>,
    workers: Workers,
    runtime: Runtime,
}

impl Server {
    /// Returns once requests are being answered.
    pub fn start(settings: Arc<Settings>) -> Result<Self> {
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        raise_open_file_limit();
        let pauses = pauses::read(&settings.data_dir)?;
        let loaded = Loaded::load(&settings, None).map_err(|reason| anyhow!(reason))?;
        if loaded.tenants.is_empty() && !loaded.outcome.refused.is_empty() {
            bail!("no tenant could be loaded\n{}", Vec::from_iter(loaded.outcome.refused.into_values()).join("\n"));
        }
        publisher::log(&loaded.outcome);
        pauses.iter().for_each(|pause| tracing::warn!("{pause} is paused; `rta-edge resume` restarts it"));

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(settings.workers.div_ceil(WORKERS_PER_STORE_THREAD))
            .thread_name("store")
            .enable_all()
            .build()?;
        let inboxes = (0..settings.workers).map(|_| Inbox::new().map(|(inbox, bell)| (Arc::new(inbox), bell)));
        let inboxes = inboxes.collect::<Result<Vec<_>, _>>()?;
        let store = open_store(&settings, inboxes.iter().map(|(inbox, _)| inbox.clone()).collect(), &runtime)?;
        let snapshot = Snapshot::new(loaded.plan.clone(), &pauses, None, settings.workers);
        let shared = Arc::new(Shared::new(settings, snapshot, store));

        let workers = Workers::start(&shared, inboxes)?;
        if let Some(Driver::Epoll { why }) = workers.drivers.iter().find(|driver| **driver != Driver::IoUring) {
            tracing::warn!("io_uring is not available, so requests go through epoll and cost more CPU: {why}");
        }
        runtime.spawn(sweep(shared.clone()));
        let control = Arc::new(Control::new(shared, workers.drivers.clone(), loaded, pauses));
        Ok(Self { control, workers, runtime })
    }

    pub fn stop(self) {
        self.workers.stop();
        if let Some(redis) = &self.control.shared.store.redis {
            // Refunds may still be queued.
            wait_until(Duration::from_millis(200), || redis.shards().iter().all(|shard| shard.queued() == 0));
        }
        self.runtime.shutdown_background();
    }
}

fn open_store(settings: &Settings, inboxes: Vec<Arc<Inbox>>, runtime: &Runtime) -> Result<Store> {
    let refunds = Arc::new(Refunds::new());
    let start = |redis| Cluster::start(redis, settings.longest_deadline(), inboxes, refunds.clone(), runtime.handle());
    let redis = settings.store.redis.as_ref().map(start).transpose()?;
    if redis.as_ref().is_some_and(|redis| !wait_until(limits::START_WAIT, || redis.is_healthy())) {
        tracing::warn!("starting without all of Redis; capped strategies take their fallback until it answers");
    }
    Ok(Store { local: LocalCounts::new(settings.store.max_local_counts), refunds, redis })
}

fn wait_until(longest: Duration, condition: impl Fn() -> bool) -> bool {
    let give_up = Instant::now() + longest;
    while !condition() && Instant::now() < give_up {
        thread::sleep(Duration::from_millis(5));
    }
    condition()
}

async fn sweep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let shared = shared.clone();
        let _ = tokio::task::spawn_blocking(move || shared.store.local.sweep(unix_now())).await;
    }
}

/// The usual soft limit of 1,024 is a fifth of the connections that one medium opens.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
