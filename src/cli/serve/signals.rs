//! What a running server does at each signal.

use std::{future::pending, sync::Arc};

use anyhow::{Context, Result};
use tokio::{
    process::{Child, Command},
    signal::unix::{Signal, SignalKind, signal},
};

use crate::{
    config::Settings,
    control::{Cause, Control, Offer, Successor, supervisor},
};

pub struct Stops([Signal; 2]);

impl Stops {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn reload_at(mut hangup: Signal, control: Arc<Control>) {
    while hangup.recv().await.is_some() {
        let control = control.clone();
        // A reload logs its own outcome.
        let _ = tokio::task::spawn_blocking(move || control.reload(Cause::Asked)).await;
    }
}

/// Returns at a signal to stop, or with the server that has taken over. `child` is one that an upgrade has started.
pub async fn serve_on(
    settings: &Settings,
    stops: &mut Stops,
    upgrade: &mut Signal,
    offer: &mut Option<Offer>,
    child: &mut Option<Child>,
) -> Option<Successor> {
    loop {
        let taken = async { offer.as_mut()?.taken().await };
        let is_upgrading = child.is_some();
        let failure = tokio::select! {
            biased;
            Some(successor) = taken => return Some(successor),
            () = stops.next() => return None,
            ended = async { if let Some(child) = child { child.wait().await } else { pending().await } } => {
                ended.map_or_else(|error| error.to_string(), |status| format!("the new process ended with {status}"))
            }
            _ = upgrade.recv() => {
                if is_upgrading {
                    tracing::warn!("an upgrade is under way already");
                    continue;
                }
                supervisor::status("upgrading");
                match start_successor(settings) {
                    Ok(started) => {
                        *child = Some(started);
                        continue;
                    }
                    Err(error) => format!("{error:#}"),
                }
            }
        };
        *child = None;
        tracing::error!("the upgrade failed: {failure}");
        supervisor::status(&format!("serving; the upgrade failed: {failure}"));
    }
}

/// Runs the file that now has the name by which this process was started.
fn start_successor(settings: &Settings) -> Result<Child> {
    let program = std::env::args_os().next().unwrap_or_default();
    let mut command = Command::new(&program);
    // The variable names this process, and would keep the successor from feeding the watchdog.
    command.arg("-c").arg(&settings.path).args(["serve", "--takeover"]).env_remove("WATCHDOG_PID");
    command.spawn().with_context(|| format!("cannot run {}", program.display()))
}
