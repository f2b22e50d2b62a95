//! The threads that do what must not hold up a worker or a Redis client: maintaining the store, pacing delivery,
//! writing logs, and keeping up with the files and the fleet. Each task has its own thread, since each may block.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    Control,
    fleet::{self, HOT_KEY_INTERVAL, HotKeyReporter, POLL_INTERVAL, Reporter},
    pacing::PACING_INTERVAL,
    remote,
    watcher::Watcher,
};
use crate::{
    clock::unix_now,
    config::PolicySource,
    store::{Backend, redis::REFRESH_INTERVAL},
    telemetry::Throttle,
};

/// How often the embedded store, the switches and the logs are written. A kill can lose the changes of this long, plus
/// the time that a save takes.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(1);

type BackgroundTask = Box<dyn FnMut(&Control) -> Result<()> + Send>;

/// The running threads, each with a sender that stops it when dropped.
pub struct BackgroundTasks(Vec<(Sender<()>, JoinHandle<()>)>);

impl BackgroundTasks {
    pub fn start(control: &Arc<Control>) -> std::io::Result<Self> {
        let mut threads = Vec::new();
        let mut repeat = |name: &str, interval, mut background_task: BackgroundTask| {
            let control = control.clone();
            let (stop, stopped) = mpsc::channel();
            let work = move || {
                let mut log = Throttle::default();
                while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    if let Err(error) = background_task(&control)
                        && log.allows(Instant::now())
                    {
                        tracing::warn!("{error:#}; trying again");
                    }
                }
            };
            thread::Builder::new().name(name.into()).spawn(work).map(|thread| threads.push((stop, thread)))
        };
        let interval = if control.shared.store.redis().is_some() { REFRESH_INTERVAL } else { SAVE_INTERVAL };
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        repeat("chores", interval, Box::new(move |control| maintain_store(control, &mut next_sweep)))?;
        let pace = |control: &Control| {
            control.update_pacing_on_schedule();
            Ok(())
        };
        repeat("delivery", PACING_INTERVAL, Box::new(pace))?;
        let save = |control: &Control| {
            control.save_switches_when_changed(SAVE_INTERVAL).context("cannot save the pauses and blocked ids")
        };
        repeat("switches", Duration::ZERO, Box::new(save))?;
        for log in 0..control.shared.logs().len() {
            repeat("logs", SAVE_INTERVAL, Box::new(move |control| control.shared.logs()[log].1.flush()))?;
        }
        let settings = &control.shared.settings;
        let mut watcher = Watcher::default();
        if settings.watch_audiences || settings.policies == PolicySource::Redis {
            repeat("watcher", POLL_INTERVAL, Box::new(move |control| watcher.poll(control)))?;
        }
        if settings.tls.is_some() {
            let renew = |control: &Control| control.shared.credentials.tls.iter().try_for_each(|tls| tls.renew());
            repeat("certificate", CERTIFICATE_INTERVAL, Box::new(renew))?;
        }
        if settings.is_in_a_fleet() {
            let mut reporter = Reporter::default();
            repeat("fleet", POLL_INTERVAL, Box::new(move |control| sync_with_fleet(control, &mut reporter)))?;
        }
        if let Some(mut reporter) = settings.hot_devices.map(HotKeyReporter::new) {
            repeat("census", HOT_KEY_INTERVAL, Box::new(move |control| reporter.run_round(control)))?;
        }
        Ok(Self(threads))
    }

    pub fn stop(self) {
        let threads = Vec::from_iter(self.0.into_iter().map(|(_stop, thread)| thread));
        // A load may take minutes, and a disk may hang. Neither must hold up the stop.
        threads
            .into_iter()
            .filter(|thread| !matches!(thread.thread().name(), Some("watcher" | "logs" | "switches")))
            .for_each(|thread| drop(thread.join()));
    }
}

/// Frees expired entries when that is due, and then saves the embedded store or refreshes the catalog of remote
/// audiences.
fn maintain_store(control: &Control, next_sweep: &mut Instant) -> Result<()> {
    let store = &control.shared.store;
    let settings = &control.shared.settings;
    if Instant::now() >= *next_sweep {
        *next_sweep += SWEEP_INTERVAL;
        store.sweep(unix_now());
    }
    match &store.backend {
        Backend::Embedded(embedded) => embedded.save(&store.local),
        Backend::Redis(cluster) if control.state().loaded.uses_remote_audiences() => {
            let refreshed = remote::refresh(cluster, settings);
            refreshed.map(drop).map_err(|error| error.context("cannot follow changes to remote audiences"))
        }
        Backend::Redis(_) => Ok(()),
    }
}

/// Synchronizes the switches and, where policies come from Redis, reports this node's status.
fn sync_with_fleet(control: &Control, reporter: &mut Reporter) -> Result<()> {
    let fleet_store = fleet::policy_fleet_store(&control.shared.store, &control.shared.settings);
    control.share_switches().and(fleet_store.map_or(Ok(()), |fleet_store| reporter.report(control, fleet_store)))
}
