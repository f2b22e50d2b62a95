use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    admin::{self, Ready},
    config::Settings,
    control::{Control, Server},
    edge,
};

/// Calls `when_ready` once requests are being answered, and returns after SIGTERM or SIGINT.
pub fn run(settings: Settings, when_ready: impl FnOnce(&Control) -> Result<()>) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
    // Audiences may take a while to load, so find out first whether it would be in vain.
    edge::check_free(settings.listen)?;
    let admin_listener = edge::bind_alone(settings.admin_listen)?;
    admin_listener.set_nonblocking(true)?;

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    let _context = runtime.enter();
    let ready = Arc::new(Ready::empty());
    runtime.spawn(admin::serve(admin_listener.try_into()?, ready.clone()));
    // Unless it is caught from the start, a SIGHUP during loading would end the process.
    let mut hangup = signal(SignalKind::hangup())?;

    let settings = Arc::new(settings);
    let server = Server::start(settings.clone())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let control = server.control.clone();
    runtime.spawn(async move {
        while hangup.recv().await.is_some() {
            let control = control.clone();
            // A reload logs its own outcome.
            let _ = tokio::task::spawn_blocking(move || control.reload()).await;
        }
    });
    ready.store(Some(server.control.clone()));
    let (Settings { listen, admin_listen, workers, .. }, driver) = (&*settings, server.control.drivers[0].name());
    tracing::info!("ready on {listen} (workers: {workers}, {driver}); admin on {admin_listen}");

    let outcome = when_ready(&server.control);
    if outcome.is_ok() {
        runtime.block_on(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
    }
    ready.store(None);
    tracing::info!("stopping");
    server.stop();
    runtime.shutdown_background();
    outcome
}
