//! The threads that do what must not hold up a worker or a Redis client: looking after the store, steering delivery,
//! writing logs, and keeping up with the files and the fleet. Each has its own, since each may block.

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
    remote,
    steering::STEERING_INTERVAL,
    watcher::Watcher,
};
use crate::{
    clock::unix_now,
    config::PolicySource,
    store::{Backend, redis::REFRESH_INTERVAL},
    telemetry::Throttle,
};

/// With the time that a save takes, this is what a kill can lose.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(1);

type BackgroundTask = Box<dyn FnMut(&Control) -> Result<()> + Send>;

pub struct BackgroundTasks(Vec<(Sender<()>, JoinHandle<()>)>);

impl BackgroundTasks {
    pub fn start(control: &Arc<Control>) -> std::io::Result<Self> {
        let mut threads = Vec::new();
        let mut repeat = |name: &str, interval, mut background_task: BackgroundTask| {
            let (control, (stop, stopped)) = (control.clone(), mpsc::channel());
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
        repeat("chores", interval, Box::new(move |control| look_after_the_store(control, &mut next_sweep)))?;
        let steer = |control: &Control| {
            control.steer_on_schedule();
            Ok(())
        };
        repeat("delivery", STEERING_INTERVAL, Box::new(steer))?;
        let save = |control: &Control| control.save_switches().context("cannot save the pauses and blocked ids");
        repeat("switches", SAVE_INTERVAL, Box::new(save))?;
        for log in 0..control.shared.logs().len() {
            repeat("logs", SAVE_INTERVAL, Box::new(move |control| control.shared.logs()[log].1.write_out()))?;
        }
        let (settings, mut watcher) = (&control.shared.settings, Watcher::default());
        if settings.watch_audiences || settings.policies == PolicySource::Redis {
            repeat("watcher", POLL_INTERVAL, Box::new(move |control| watcher.look(control)))?;
        }
        if settings.tls.is_some() {
            let renew = |control: &Control| control.shared.credentials.tls.iter().try_for_each(|tls| tls.renew());
            repeat("certificate", CERTIFICATE_INTERVAL, Box::new(renew))?;
        }
        if settings.is_in_a_fleet() {
            let mut reporter = Reporter::default();
            repeat("fleet", POLL_INTERVAL, Box::new(move |control| keep_up_with_the_fleet(control, &mut reporter)))?;
        }
        if let Some(mut taker) = settings.hot_devices.map(HotKeyReporter::new) {
            repeat("census", HOT_KEY_INTERVAL, Box::new(move |control| taker.take(control)))?;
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

fn look_after_the_store(control: &Control, next_sweep: &mut Instant) -> Result<()> {
    let (store, settings) = (&control.shared.store, &control.shared.settings);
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

fn keep_up_with_the_fleet(control: &Control, reporter: &mut Reporter) -> Result<()> {
    let fleet_store = fleet::policy_fleet_store(&control.shared.store, &control.shared.settings);
    control.share_switches().and(fleet_store.map_or(Ok(()), |fleet_store| reporter.report(control, fleet_store)))
}
