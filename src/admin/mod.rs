//! The operator's listener: metrics, health, reloading and pausing.

mod audiences;
mod counting;
mod live;
mod metrics;
mod paths;
mod routes;

use std::{convert::Infallible, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};

use crate::{control::Control, limits};

/// Empty while the server is starting.
pub type Ready = ArcSwapOption<Control>;

/// Once `closed` resolves it accepts no more, and returns when its last connection ends.
pub async fn serve(listener: TcpListener, ready: Arc<Ready>, closed: oneshot::Receiver<()>) {
    metrics::prepare();
    let places = Arc::new(Semaphore::new(limits::ADMIN_CONNECTIONS));
    tokio::select! {
        _ = closed => {}
        () = accept(listener, ready, &places) => {}
    }
    let _ = places.acquire_many(limits::ADMIN_CONNECTIONS as u32).await;
}

async fn accept(listener: TcpListener, ready: Arc<Ready>, places: &Arc<Semaphore>) {
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let ready = ready.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| async { Ok::<_, Infallible>(routes::answer(request, &ready).await) });
            // The timer turns on hyper's own limit on how long a head may take.
            let _ =
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
