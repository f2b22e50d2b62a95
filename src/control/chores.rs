//! The thread that does what must not hold up a worker or a Redis client: saving, sweeping, and following the
//! catalog of remote audiences.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{Control, remote};
use crate::{
    store::{Backend, redis::REFRESH_INTERVAL, unix_now},
    telemetry::Throttle,
};

/// With the time that a save takes, this is what a kill can lose.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Chores {
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Chores {
    pub fn start(control: Arc<Control>) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            let (store, data_dir) = (&control.shared.store, &control.shared.settings.data_dir);
            let interval = if store.redis().is_some() { REFRESH_INTERVAL } else { SAVE_INTERVAL };
            let (mut log, mut next_sweep) = (Throttle::default(), Instant::now() + SWEEP_INTERVAL);
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let done = match &store.backend {
                    Backend::Embedded(embedded) => embedded.save(&store.local),
                    Backend::Redis(cluster) if control.state().loaded.uses_remote_audiences() => {
                        let refreshed = remote::refresh(cluster, data_dir, remote::REFRESH_PATIENCE);
                        refreshed.map(drop).map_err(|error| error.context("cannot follow changes to remote audiences"))
                    }
                    Backend::Redis(_) => Ok(()),
                };
                if let Err(error) = done
                    && log.allows(Instant::now())
                {
                    tracing::warn!("{error:#}; trying again");
                }
                if Instant::now() >= next_sweep {
                    next_sweep += SWEEP_INTERVAL;
                    store.sweep(unix_now());
                }
            }
        };
        Ok(Self { stop, thread: thread::Builder::new().name("chores".into()).spawn(work)? })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}
