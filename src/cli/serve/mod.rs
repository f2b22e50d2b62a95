mod admin_listener;
mod signals;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use admin_listener::AdminListener;
use anyhow::{Context, Result};
use futures_util::FutureExt;
use rustix::process::{Pid, kill_process};
use signals::{Stops, reload_at, serve_on};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::{
    config::Settings,
    control::{Control, NO_TAKEOVER, Predecessor, Prepared, supervisor},
    edge,
};

#[derive(Default, clap::Args)]
pub struct Arguments {
    /// Replace the server that runs on the same address, if there is one, with no connection closed and no count lost
    #[arg(long)]
    takeover: bool,
}

/// Calls `when_ready` once requests are being answered, and returns after SIGTERM, SIGINT or a takeover.
pub fn run(settings: Settings, arguments: Arguments, when_ready: impl FnOnce(&Control) -> Result<()>) -> Result<()> {
    start_logging();
    end_at_any_panic();
    edge::make_room_for_connections(settings.workers);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let context = runtime.enter();
    // Unless they are caught from the start, these would end the process during loading.
    let (hangup, mut upgrade) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);

    let (tokens, faults) = settings.access.read_tokens(settings.admin_listen).map_err(anyhow::Error::msg)?;
    faults.iter().for_each(|fault| tracing::error!("{fault}"));
    let mut predecessor = find_predecessor(&settings, arguments)?;
    let (mut admin, admin_listener) = AdminListener::start(settings.admin_listen, predecessor.as_mut())?;

    let settings = Arc::new(settings);
    let prepared = Prepared::load(settings.clone(), tokens, predecessor)?;
    let mut stops = Stops::catch()?;
    let mut server = prepared.start()?;
    let control = server.control.clone();
    admin.open(control.clone());
    let offer = server.offer_takeover(admin_listener);
    let mut offer = offer.inspect_err(|error| tracing::warn!("{error:#}; an upgrade will need a restart")).ok();
    runtime.spawn(reload_at(hangup, control.clone()));
    let watchdog = runtime.spawn(supervisor::feed_watchdog(control.shared.clone()));
    control.log_readiness();
    supervisor::ready(&format!("serving on {}", settings.listen));

    let outcome = when_ready(&control);
    let mut child = None;
    let successor = match outcome {
        Ok(()) => runtime.block_on(serve_on(&settings, &mut stops, &mut upgrade, &mut offer, &mut child)),
        Err(_) => None,
    };
    drop(context);
    let is_told_to_stop = successor.is_none();
    if let Some(successor) = successor.or_else(|| offer?.withdraw()) {
        let process = successor.process();
        server.leave(successor, || {
            admin.close();
            watchdog.abort();
            child.iter().for_each(|_| supervisor::follow(process));
        });
        tracing::info!("process {process} has taken over");
        runtime.block_on(admin.part());
        // Whoever had this process upgrade itself may not know of the new one yet.
        if (is_told_to_stop || stops.next().now_or_never().is_some())
            && let Some(child) = child.and_then(|child| Pid::from_raw(child.id()? as i32))
        {
            let _ = kill_process(child, rustix::process::Signal::TERM);
        }
    } else {
        child.iter_mut().for_each(|child| _ = child.start_kill());
        control.is_stopping.store(true, Relaxed);
        supervisor::stopping();
        tracing::info!("stopping");
        // A second signal cuts the drain short.
        let _ = runtime.block_on(async { tokio::time::timeout(settings.drain_time, stops.next()).await });
        watchdog.abort();
        server.stop();
    }
    runtime.shutdown_background();
    outcome
}

fn start_logging() {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // h2 would write a line, from a worker, for each peer that misbehaves.
    log.finish().with(Targets::new().with_default(LevelFilter::INFO).with_target("h2", LevelFilter::OFF)).init();
}

fn find_predecessor(settings: &Settings, arguments: Arguments) -> Result<Option<Predecessor>> {
    let predecessor = arguments.takeover.then(|| Predecessor::find(settings.listen));
    let predecessor = predecessor.transpose().context(NO_TAKEOVER)?.flatten();
    if predecessor.is_none() {
        // Audiences may take a while to load, so find out first whether it would be in vain.
        edge::check_free(settings.listen)?;
    }
    Ok(predecessor)
}

/// A worker that died alone would leave a socket that takes connections and never answers.
fn end_at_any_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
