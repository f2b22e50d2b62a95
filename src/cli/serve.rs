use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use rustix::process::{Pid, kill_process};
use tokio::{
    process::{Child, Command},
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::{
    admin::{self, Ready},
    config::Settings,
    control::{Cause, Control, NO_TAKEOVER, Offer, Predecessor, Prepared, Successor, supervisor},
    edge,
};

/// How long the admin listener's open connections are still answered, once a successor has the listener itself.
const ADMIN_PARTING_TIME: Duration = Duration::from_secs(1);

#[derive(Default, clap::Args)]
pub struct Arguments {
    /// Replace the server that runs on the same address, if there is one, with no connection closed and no count lost
    #[arg(long)]
    takeover: bool,
}

/// Calls `when_ready` once requests are being answered, and returns after SIGTERM, SIGINT or a takeover.
pub fn run(settings: Settings, arguments: Arguments, when_ready: impl FnOnce(&Control) -> Result<()>) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // h2 would write a line, from a worker, for each peer that misbehaves.
    log.finish().with(Targets::new().with_default(LevelFilter::INFO).with_target("h2", LevelFilter::OFF)).init();
    end_at_any_panic();
    edge::make_room_for_connections(settings.workers);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let context = runtime.enter();
    // Unless they are caught from the start, these would end the process during loading.
    let (hangup, mut upgrade) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);

    let (tokens, faults) = settings.access.read_tokens(settings.admin_listen).map_err(anyhow::Error::msg)?;
    faults.iter().for_each(|fault| tracing::error!("{fault}"));
    let predecessor = arguments.takeover.then(|| Predecessor::find(settings.listen));
    let mut predecessor = predecessor.transpose().context(NO_TAKEOVER)?.flatten();
    if predecessor.is_none() {
        // Audiences may take a while to load, so find out first whether it would be in vain.
        edge::check_free(settings.listen)?;
    }
    let inherited = predecessor.as_mut().and_then(|old| old.take_admin_listener(settings.admin_listen));
    let ((open_admin, admin_opened), (close_admin, admin_closed)) = (oneshot::channel(), oneshot::channel());
    let is_inherited = inherited.is_some();
    let admin_listener = inherited.map_or_else(|| edge::bind_alone(settings.admin_listen), Ok)?;
    admin_listener.set_nonblocking(true)?;
    let ready = Arc::new(Ready::empty());
    let serving = admin::serve(admin_listener.try_clone()?.try_into()?, ready.clone(), admin_closed);
    let admin = runtime.spawn(async move {
        // The predecessor answers on its admin listener until it has handed over.
        if !is_inherited || admin_opened.await.is_ok() {
            serving.await;
        }
    });

    let settings = Arc::new(settings);
    let prepared = Prepared::load(settings.clone(), tokens, predecessor)?;
    let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let mut server = prepared.start()?;
    let control = server.control.clone();
    ready.store(Some(control.clone()));
    let _ = open_admin.send(());
    let offer = server.offer_takeover(admin_listener);
    let mut offer = offer.inspect_err(|error| tracing::warn!("{error:#}; an upgrade will need a restart")).ok();
    runtime.spawn(reload_at(hangup, control.clone()));
    let watchdog = runtime.spawn(supervisor::feed_watchdog(control.shared.clone()));
    let (Settings { listen, admin_listen, workers, .. }, driver) = (&*settings, control.drivers[0].name());
    tracing::info!("ready on {listen} (workers: {workers}, {driver}); admin on {admin_listen}");
    supervisor::ready(&format!("serving on {listen}"));

    let outcome = when_ready(&control);
    let (mut stops, mut child) = (Stops(stops), None);
    let successor = match outcome {
        Ok(()) => runtime.block_on(serve_on(&settings, &mut stops, &mut upgrade, &mut offer, &mut child)),
        Err(_) => None,
    };
    drop(context);
    let is_told_to_stop = successor.is_none();
    if let Some(successor) = successor.or_else(|| offer?.withdraw()) {
        let process = successor.process();
        server.leave(successor, || {
            let _ = close_admin.send(());
            watchdog.abort();
            child.iter().for_each(|_| supervisor::follow(process));
        });
        tracing::info!("process {process} has taken over");
        let _ = runtime.block_on(async { tokio::time::timeout(ADMIN_PARTING_TIME, admin).await });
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

/// A worker that died alone would leave a socket that takes connections and never answers.
fn end_at_any_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

struct Stops([Signal; 2]);

impl Stops {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

async fn reload_at(mut hangup: Signal, control: Arc<Control>) {
    while hangup.recv().await.is_some() {
        let control = control.clone();
        // A reload logs its own outcome.
        let _ = tokio::task::spawn_blocking(move || control.reload(Cause::Asked)).await;
    }
}

/// Returns at a signal to stop, or with the server that has taken over. `child` is one that an upgrade has started.
async fn serve_on(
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
