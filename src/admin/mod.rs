//! The operator's listener: the console, metrics, health, reloading and pausing, and the tenants' policies and audiences.

mod audiences;
mod bodies;
mod console;
mod counting;
mod delivery_metrics;
mod devices;
mod explaining;
mod exports;
mod gate;
mod live;
mod metrics;
mod paths;
mod policies;
mod replies;
mod routes;
mod turns;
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
use hyper::{
    header::{CONNECTION, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};

use crate::{control::Control, limits};

/// Empty while the server is starting.
pub type Ready = ArcSwapOption<Control>;

/// Once `closed` resolves it accepts no more, asks each client to close, and returns when the last has.
pub async fn serve(listener: TcpListener, ready: Arc<Ready>, closed: oneshot::Receiver<()>) {
    metrics::prepare();
    let (places, is_closed) = (Arc::new(Semaphore::new(limits::ADMIN_CONNECTIONS)), Arc::new(AtomicBool::new(false)));
    tokio::select! {
        _ = closed => is_closed.store(true, Relaxed),
        () = accept(listener, ready, &places, &is_closed) => {}
    }
    let _ = places.acquire_many(limits::ADMIN_CONNECTIONS as u32).await;
}

async fn accept(listener: TcpListener, ready: Arc<Ready>, places: &Arc<Semaphore>, is_closed: &Arc<AtomicBool>) {
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (ready, is_closed) = (ready.clone(), is_closed.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| async {
                let mut reply = routes::answer(request, &ready).await;
                // Unlike hyper's graceful shutdown, this cannot close under a request that is on its way.
                if is_closed.load(Relaxed) {
                    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(reply)
            });
            // The timer turns on hyper's own limit on how long a head may take.
            let _ =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
