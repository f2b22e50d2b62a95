//! Starts the store and the workers in order, and stops them or hands them over.

use std::{
    net::TcpListener,
    os::unix::net::{UnixListener, UnixStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::runtime::Runtime;

use super::{
    Control, PolicyContext, Predecessor, Successor, TakeoverOffer,
    background_tasks::BackgroundTasks,
    fleet::{self, Follower, Reporter},
    publisher, read_pauses, reload,
    switches::read_blocked,
};
use crate::{
    clock::unix_now,
    config::{PolicySource, Settings, Tokens},
    edge::{self, Credentials, Shared, WorkerMode, Workers},
    limits,
    net::Driver,
    store::{Backend, Embedded, Inbox, LocalCounts, Store, Tracker, Versions, redis::Cluster},
};

/// One thread runs the Redis clients for this many workers.
const WORKERS_PER_STORE_THREAD: usize = 4;
pub const NO_TAKEOVER: &str = "cannot take over from the running server";

/// A server that has done all of its slow loading, and answers no requests yet.
pub struct Prepared {
    shared: Arc<Shared>,
    wakers: Vec<UnixStream>,
    state: publisher::State,
    follower: Follower,
    tokens: Tokens,
    predecessor: Option<Predecessor>,
    runtime: Runtime,
}

/// A running server: its workers, its background threads and the store's runtime.
pub struct Server {
    pub control: Arc<Control>,
    workers: Workers,
    background_tasks: BackgroundTasks,
    /// The takeover listener inherited from the predecessor, kept here until `offer_takeover` uses it.
    takeover_listener: Option<UnixListener>,
    runtime: Runtime,
}

impl Prepared {
    /// Opens the store, and loads the policies and audiences. With a predecessor, also copies its tables.
    pub fn load(settings: Arc<Settings>, tokens: Tokens, predecessor: Option<Predecessor>) -> Result<Self> {
        let credentials = Credentials::read(&settings)?;
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(settings.workers.div_ceil(WORKERS_PER_STORE_THREAD))
            .thread_name("store")
            .enable_all()
            .build()?;
        let inboxes = (0..settings.workers).map(|_| Inbox::new().map(|(inbox, waker)| (Arc::new(inbox), waker)));
        let (inboxes, wakers): (Vec<_>, Vec<_>) = inboxes.collect::<Result<_, _>>()?;
        let is_inherited = predecessor.as_ref().is_some_and(|old| old.has_the_same_store(&settings));
        let store = open_store(&settings, inboxes.clone(), &runtime, is_inherited)?;

        let mut pauses = read_pauses(&settings)?;
        let mut blocked = read_blocked(&settings)?;
        let mut follower = Follower::new(&settings.data_dir);
        let followed = reload::follow(&mut follower, &settings, &store, |fleet_store| {
            pauses.include_fleet_items(fleet_store).and_then(|()| blocked.include_fleet_items(fleet_store))
        });
        match (settings.policies, followed) {
            (PolicySource::Files, _) => {
                tracing::info!("policies come from the files in {}", settings.tenants_dir.display())
            }
            (PolicySource::Redis, Ok(_)) => tracing::info!("policies come from Redis, and tenants_dir is not read"),
            (PolicySource::Redis, Err(error)) => tracing::warn!("{error:#}"),
        }
        let policy_context = PolicyContext::read(&settings, settings.access.clone());
        let loaded = policy_context.and_then(|it| reload::load(&settings, &store, &follower, it, None))?;
        predecessor
            .iter()
            .try_for_each(|old| old.check_can_replace(&loaded, &store, &settings))
            .context(NO_TAKEOVER)?;
        // A node that follows Redis starts anyway: a push can fix its policies, but only if it is running.
        if settings.policies == PolicySource::Files && loaded.tenants.is_empty() && !loaded.outcome.refused.is_empty() {
            let reasons = Vec::from_iter(loaded.outcome.refused.values().map(ToString::to_string));
            bail!("no tenant could be loaded\n{}", reasons.join("\n"));
        }
        reload::log(&loaded, None);
        pauses.items.iter().for_each(|pause| tracing::warn!("{pause} is paused; `rta-edge resume` restarts it"));

        let state = publisher::State::new(loaded, pauses, blocked, follower.has_read());
        let snapshot = state.snapshot(None, &settings);
        let shared = Arc::new(Shared::new(settings, snapshot, store, inboxes, credentials));
        predecessor.iter().try_for_each(|old| old.copy_tables(&shared)).context(NO_TAKEOVER)?;
        Ok(Self { shared, wakers, state, follower, tokens, predecessor, runtime })
    }

    /// Starts the workers, and completes the takeover if there is one. Returns once requests are being answered.
    pub fn start(self) -> Result<Server> {
        let Self { shared, wakers, state, follower, tokens, mut predecessor, runtime } = self;
        let Settings { listen, workers, .. } = *shared.settings;
        let listeners = match &mut predecessor {
            Some(old) => edge::extend_inherited_listeners(old.take_listeners(), listen, workers)?,
            None => edge::bind_shared(listen, workers)?,
        };
        let workers = Workers::start(&shared, wakers, listeners)?;
        if let Some(Driver::Epoll { why }) = workers.drivers.iter().find(|driver| **driver != Driver::IoUring) {
            tracing::warn!("io_uring is not available, so requests go through epoll and cost more CPU: {why}");
        }
        let tracking = shared.clone();
        runtime.spawn(async move { tracking.store.track(&tracking.settings).await });
        let control = Arc::new(Control::new(shared, workers.drivers.clone(), state, follower, tokens));
        control.update_pacing();
        // What the fleet has paused since this node last ran must hold from its first request.
        if predecessor.is_none() {
            let _ = control.share_switches();
        }
        let takeover_listener =
            predecessor.map(|old| old.take_over(&control, &workers.listeners)).transpose().context(NO_TAKEOVER)?;
        control.shared.set_mode(WorkerMode::Serve);
        control.save_for_the_next_start(&control.state().loaded, None);
        let Shared { settings, store, .. } = &*control.shared;
        if let Some(fleet_store) = fleet::policy_fleet_store(store, settings) {
            // Report now, so that a push which follows at once waits for this node too.
            let _ = Reporter::default().report(&control, fleet_store);
        }
        Ok(Server { background_tasks: BackgroundTasks::start(&control)?, control, workers, takeover_listener, runtime })
    }
}

impl Server {
    /// Starts listening for a successor that wants to replace this server.
    pub fn offer_takeover(&mut self, admin_listener: TcpListener) -> Result<TakeoverOffer> {
        let listeners = [admin_listener.into()].into_iter().chain(self.workers.listeners.iter().cloned()).collect();
        TakeoverOffer::make(self.control.clone(), self.takeover_listener.take(), listeners)
    }

    pub fn stop(self) {
        self.workers.end(WorkerMode::Stop);
        finish_events(&self.control, limits::STOP_WAIT);
        flush_counts_and_logs(&self.control);
        finish_switches(&self.control);
        close_store(&self.control, self.background_tasks);
        let Shared { settings, store, .. } = &*self.control.shared;
        if let Some(fleet_store) = fleet::policy_fleet_store(store, settings) {
            let _ = Reporter::deregister(&settings.node_name, fleet_store);
        }
        finish_refunds(&self.control, self.runtime);
    }

    /// Shuts down after a successor has taken over. `before_done` runs when the successor is about to declare itself
    /// ready.
    pub fn leave(self, successor: Successor, before_done: impl FnOnce()) {
        successor.send_last_connections(&self.control.shared);
        close_store(&self.control, self.background_tasks);
        before_done();
        successor.part();
        self.workers.end(WorkerMode::Leave);
        // The embedded store's tables are sealed and take no more events, so only Redis is worth waiting for.
        finish_events(
            &self.control,
            if self.control.shared.store.redis().is_some() { limits::STOP_WAIT } else { Duration::ZERO },
        );
        flush_counts_and_logs(&self.control);
        finish_refunds(&self.control, self.runtime);
    }
}

/// Writes out the delivery counts and log lines that have built up since the background tasks last ran.
fn flush_counts_and_logs(control: &Control) {
    control.update_pacing();
    let write = |log: usize| {
        let shared = control.shared.clone();
        thread::spawn(move || shared.logs()[log].1.flush().inspect_err(|error| tracing::error!("{error:#}")))
    };
    let writers = Vec::from_iter((0..control.shared.logs().len()).map(write));
    if !wait_until(limits::STOP_WAIT, || writers.iter().all(|writer| writer.is_finished())) {
        tracing::error!("the disk is too slow, so a log's last lines are lost");
    }
}

/// Makes a last try at saving the pauses and blocked ids, if an earlier one has failed.
fn finish_switches(control: &Arc<Control>) {
    let control = control.clone();
    let saver = thread::spawn(move || control.save_switches());
    let is_saved = wait_until(limits::STOP_WAIT, || saver.is_finished()) && matches!(saver.join(), Ok(Ok(())));
    if !is_saved {
        tracing::error!("the last changes to pauses or blocked ids could not be saved in data_dir");
    }
}

fn close_store(control: &Control, background_tasks: BackgroundTasks) {
    background_tasks.stop();
    let store = &control.shared.store;
    if let Some(Err(error)) = store.embedded().map(|embedded| embedded.close(&store.local)) {
        tracing::error!("{error:#}");
    }
}

/// Waits up to `timeout` for pending impressions and clicks to reach the store.
fn finish_events(control: &Control, timeout: Duration) {
    let tracker = &control.shared.store.tracker;
    if !wait_until(timeout, || tracker.pending() == 0) {
        tracing::error!("{} writes of impressions and clicks did not reach the store, and are lost", tracker.pending());
    }
}

/// Waits briefly for the refunds that are queued for Redis to be sent, and then leaks the runtime.
fn finish_refunds(control: &Control, runtime: Runtime) {
    if let Some(redis) = control.shared.store.redis() {
        wait_until(Duration::from_millis(200), || redis.shards().iter().all(|shard| shard.queued() == 0));
    }
    // A live write may still be waiting on its timers, and the process is about to end.
    std::mem::forget(runtime);
}

fn open_store(settings: &Settings, inboxes: Vec<Arc<Inbox>>, runtime: &Runtime, is_inherited: bool) -> Result<Store> {
    let versions = Arc::new(Versions::new());
    let local = LocalCounts::new(settings.store.max_local_counts, settings.store.redis.is_none());
    let data_dir = &settings.data_dir;
    let max_live_ids = settings.store.max_live_ids;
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
        None if is_inherited => Backend::Embedded(Embedded::inherit(data_dir, max_live_ids).into()),
        None => Backend::Embedded(Embedded::open(data_dir, &local, max_live_ids, unix_now())?.into()),
    };
    Ok(Store { local, count_versions: versions, live_versions: Versions::new(), tracker: Tracker::default(), backend })
}

/// Polls `condition` until it holds or `timeout` has passed, and returns whether it holds.
pub(super) fn wait_until(timeout: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !condition() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
    condition()
}
