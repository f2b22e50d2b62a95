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
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{control::Control, limits};

/// Empty while the server is starting or stopping.
pub type Ready = ArcSwapOption<Control>;

pub async fn serve(listener: TcpListener, ready: Arc<Ready>) {
    let places = Arc::new(Semaphore::new(limits::ADMIN_CONNECTIONS));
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
