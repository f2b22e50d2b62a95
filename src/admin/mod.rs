//! The admin listener: an HTTP server, apart from the one that the media call, for the console, metrics, health checks,
//! reloading and pausing, and the tenants' policies and audiences.
//!
//! A caller's token gives it a role: the operator reaches everything, and a tenant only what is its own. `routes` sends
//! each request to its handler. Handlers run slow work on other threads, so that a pause or a health check is always
//! answered.

mod audiences;
mod auth;
mod bodies;
mod connections;
mod console;
mod counting;
mod delivery_metrics;
mod devices;
mod explaining;
mod exports;
mod live;
mod metrics;
mod paths;
mod pauses;
mod people;
mod policies;
mod replies;
mod results;
mod routes;
mod throttle;
mod uploads;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use connections::{Connection, Connections};
use hyper::{
    header::{CONNECTION, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
};

use crate::control::Services;

/// The server's `Services`, which are missing while the server is starting.
pub type Ready = ArcSwapOption<Services>;

/// Serves the admin API. Once `closed` resolves it accepts no more connections, asks each client to close, and returns
/// when the last has.
pub async fn serve(listener: TcpListener, ready: Arc<Ready>, closed: oneshot::Receiver<()>) {
    metrics::prepare();
    let connections = Arc::new(Connections::default());
    let is_closed = Arc::new(AtomicBool::new(false));
    tokio::select! {
        _ = closed => is_closed.store(true, Relaxed),
        () = accept(listener, ready, &connections, &is_closed) => {}
    }
    connections.all_closed().await;
}

async fn accept(listener: TcpListener, ready: Arc<Ready>, connections: &Arc<Connections>, is_closed: &Arc<AtomicBool>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = Arc::new(connections.admit().await);
        tokio::spawn(answer_requests(stream, connection, ready.clone(), is_closed.clone()));
    }
}

async fn answer_requests(
    stream: TcpStream,
    connection: Arc<Connection>,
    ready: Arc<Ready>,
    is_closed: Arc<AtomicBool>,
) {
    let service = service_fn(|request| async {
        let mut reply = routes::answer(request, &ready, connection.begin_request()).await;
        // Unlike hyper's graceful shutdown, this cannot close under a request that is on its way.
        if is_closed.load(Relaxed) {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(reply)
    });
    let mut http = http1::Builder::new();
    // The timer turns on hyper's own limit on how long a head may take.
    http.timer(TokioTimer::new());
    tokio::select! {
        biased;
        _ = http.serve_connection(TokioIo::new(stream), service) => {}
        () = connection.evicted() => {}
    }
}
