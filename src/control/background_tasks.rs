//! The threads that do what must not hold up a worker or a Redis client: maintaining the store, pacing delivery,
//! writing logs, and keeping up with the files and the fleet. Each task has its own thread, since each may block.

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    Publisher, Services, auditing,
    editing::HISTORY_INTERVAL,
    erasures::ERASURES_INTERVAL,
    fleet::{self, POLL_INTERVAL},
    funnels, health,
    hot_devices::{HOT_KEY_INTERVAL, HotKeyReporter},
    old_nodes::{OLD_NODES_INTERVAL, look_for_old_nodes, must_look_for_old_nodes},
    pacing::PACING_INTERVAL,
    status::Reporter,
    watcher::{WATCH_INTERVAL, Watcher},
};
use crate::{accounts, clock::unix_now, store::Store, telemetry::Throttle};

/// How often the switches and the logs are written. A kill can lose the changes of this long, plus the time that a save
/// takes.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const LIVE_LISTS_INTERVAL: Duration = Duration::from_secs(5);
const RESULTS_INTERVAL: Duration = Duration::from_millis(500);
const LEDGER_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(1);

/// The running threads. Each has a sender that stops it when dropped and, if a stop waits for it, its handle.
#[derive(Default)]
pub struct BackgroundTasks(Vec<(Sender<()>, Option<JoinHandle<()>>)>);

impl BackgroundTasks {
    pub fn start(services: &Services) -> io::Result<Self> {
        let mut tasks = Self::default();
        tasks.start_for_this_node(services)?;
        tasks.start_for_the_fleet(services)?;
        tasks.start_for_the_admin_api(services)?;
        Ok(tasks)
    }

    fn start_for_this_node(&mut self, services: &Services) -> io::Result<()> {
        let settings = &services.shared.settings;
        let store = services.shared.store.clone();
        let publisher = services.publisher.clone();
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        self.repeat("maintenance", store.maintenance_interval(), move || {
            maintain_store(&*store, &publisher, &mut next_sweep)
        })?;

        let store = services.shared.store.clone();
        self.repeat_detached("live-lists", LIVE_LISTS_INTERVAL, move || store.compact_live_lists())?;

        let erasures = services.erasures.clone();
        self.repeat_detached("erasures", ERASURES_INTERVAL, move || erasures.poll())?;

        let pacer = services.pacer.clone();
        self.repeat("delivery", PACING_INTERVAL, move || {
            pacer.update_on_schedule();
            Ok(())
        })?;

        let results = services.results.clone();
        self.repeat_detached("results", RESULTS_INTERVAL, move || {
            results.write_touches(None).and(results.read_progress())
        })?;
        let results = services.results.clone();
        self.repeat_detached("entrants", RESULTS_INTERVAL, move || results.write_entrants(false))?;
        let store = services.shared.store.clone();
        self.repeat_detached("results-sweep", LEDGER_SWEEP_INTERVAL, move || store.sweep_ledger(unix_now()))?;

        let switches = services.switches.clone();
        self.repeat_detached("switches", Duration::ZERO, move || {
            switches.save_when_changed(SAVE_INTERVAL).context("cannot save the pauses and blocked ids")
        })?;

        for (_, log) in services.shared.logs() {
            self.repeat_detached("logs", Duration::ZERO, move || log.flush_when_due(SAVE_INTERVAL))?;
        }
        if settings.watch_audiences || !settings.is_self_contained() {
            let publisher = services.publisher.clone();
            let reloader = services.reloader.clone();
            let mut watcher = Watcher::default();
            self.repeat_detached("watcher", WATCH_INTERVAL, move || watcher.poll(&publisher, &reloader))?;
        }
        if settings.tls.is_some() || settings.admin_tls.is_some() {
            let credentials = services.shared.credentials.clone();
            self.repeat("certificate", CERTIFICATE_INTERVAL, move || credentials.renew().pop().map_or(Ok(()), Err))?;
        }
        Ok(())
    }

    fn start_for_the_fleet(&mut self, services: &Services) -> io::Result<()> {
        let settings = &services.shared.settings;
        if settings.is_in_a_fleet() {
            let store = services.shared.store.clone();
            let publisher = services.publisher.clone();
            let switches = services.switches.clone();
            let readiness = services.readiness.clone();
            let mut reporter = Reporter::default();
            self.repeat("fleet", POLL_INTERVAL, move || {
                let shared = switches.share();
                let fleet_store = fleet::policy_fleet_store(&*store, &publisher.settings);
                shared
                    .and(fleet_store.map_or(Ok(()), |fleet_store| reporter.report(&publisher, &readiness, fleet_store)))
            })?;
        }
        if must_look_for_old_nodes(settings) {
            let store = services.shared.store.clone();
            let settings = settings.clone();
            self.repeat("old-nodes", OLD_NODES_INTERVAL, move || look_for_old_nodes(&*store, &settings))?;
        }
        if let Some(hot) = settings.hot_devices {
            let store = services.shared.store.clone();
            let publisher = services.publisher.clone();
            let mut reporter =
                HotKeyReporter::new(hot, services.shared.device_samples.clone(), services.hottest.clone());
            self.repeat("hot-devices", HOT_KEY_INTERVAL, move || reporter.run_round(&publisher, &*store))?;
        }
        Ok(())
    }

    fn start_for_the_admin_api(&mut self, services: &Services) -> io::Result<()> {
        let health = services.health.clone();
        self.repeat("health", health::SAMPLE_INTERVAL, move || {
            health.sample();
            health.report()
        })?;
        let funnels = services.funnels.clone();
        self.repeat("funnels", funnels::SAMPLE_INTERVAL, move || {
            funnels.sample();
            Ok(())
        })?;
        let users = services.users.clone();
        self.repeat_detached("users", accounts::SYNC_INTERVAL, move || users.sync())?;
        let editor = services.editor.clone();
        self.repeat_detached("history", HISTORY_INTERVAL, move || editor.note_edited_files())?;
        let auditor = services.auditor.clone();
        self.repeat_detached("audit", auditing::SHARE_INTERVAL, move || auditor.share())?;
        let auditor = services.auditor.clone();
        self.repeat_detached("audit-sums", auditing::FLUSH_INTERVAL, move || auditor.log.flush())?;
        let auditor = services.auditor.clone();
        self.repeat_detached("audit-expiry", auditing::EXPIRY_INTERVAL, move || auditor.expire())
    }

    /// Like `repeat`, for a task that a stop does not wait for, since a load may take minutes and a disk may hang.
    fn repeat_detached(
        &mut self,
        name: &str,
        interval: Duration,
        task: impl FnMut() -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.repeat(name, interval, task)?;
        if let Some((_, handle)) = self.0.last_mut() {
            *handle = None;
        }
        Ok(())
    }

    /// Starts a thread of this name that runs `task` after every `interval`, and logs its errors.
    fn repeat(
        &mut self,
        name: &str,
        interval: Duration,
        mut task: impl FnMut() -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let mut log = Throttle::default();
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = task()
                    && log.allows(Instant::now())
                {
                    tracing::warn!("{error:#}; trying again");
                }
            }
        })?;
        self.0.push((stop, Some(thread)));
        Ok(())
    }

    pub fn stop(self) {
        let threads = Vec::from_iter(self.0.into_iter().map(|(_stop, thread)| thread));
        threads.into_iter().flatten().for_each(|thread| drop(thread.join()));
    }
}

/// Frees expired entries when that is due, and then lets the store do its regular work.
fn maintain_store(store: &dyn Store, publisher: &Publisher, next_sweep: &mut Instant) -> Result<()> {
    if Instant::now() >= *next_sweep {
        *next_sweep += SWEEP_INTERVAL;
        store.tables().iter().for_each(|table| table.sweep(unix_now()));
    }
    // The load is not held while the store works, because a reload waits until nothing else has the old plan.
    let uses_remote_audiences = publisher.loaded().uses_remote_audiences();
    store.maintain(uses_remote_audiences)
}
