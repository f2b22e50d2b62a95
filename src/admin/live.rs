//! `POST /v1/tenants/T/live/NAME/add` and `…/remove`.

use std::{
    io::{BufRead, BufReader, Read},
    sync::Arc,
};

use bytes::Buf;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{paths, routes::Refusal};
use crate::{
    audience::import::Cell,
    config::Expiry,
    control::Control,
    decide::Windows,
    device::IdType,
    limits,
    store::{LiveFull, LiveWrite, unix_now_ms},
    text::{self, quoted},
};

/// Bounds the memory of bodies. Further writes wait their turn.
static WRITERS: Semaphore = Semaphore::const_new(limits::LIVE_WRITERS);

pub async fn write(request: Request<Incoming>, control: Arc<Control>, is_add: bool) -> Result<Value, Refusal> {
    let query = request.uri().query().unwrap_or_default().to_owned();
    let name =
        |what, part| paths::name(what, request.uri().path(), part).map_err(|reason| (StatusCode::BAD_REQUEST, reason));
    let (tenant, audience) = (name("a tenant", 2)?, name("an audience", 4)?);
    let turn = WRITERS.acquire().await;
    // Read first: a client that is still sending would see a reset in place of any refusal.
    let body = read_body(request.into_body()).await?;
    let work = move || {
        // The work goes on if its client leaves, so the turn must go with it.
        let _turn = turn;
        let expiry = declared(&control, &tenant, &audience).map_err(|reason| (StatusCode::NOT_FOUND, reason))?;
        let parsed = id_type(&query).and_then(|id_type| parse(body, id_type));
        let (fingerprints, junk) = parsed.map_err(|reason| (StatusCode::BAD_REQUEST, reason))?;
        let expiry_ms = is_add.then(|| {
            let now_ms = unix_now_ms();
            Windows::new(control.shared.settings.timezone.clone()).expiry_ms(expiry, now_ms)
        });
        let write = LiveWrite { tenant: &tenant, audience: &audience, fingerprints: &fingerprints, expiry_ms };
        control.shared.store.write_live(&write).map_err(|error| match error.is::<LiveFull>() {
            true => (StatusCode::INSUFFICIENT_STORAGE, error.to_string()),
            false => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}; it is safe to send the same batch again")),
        })?;
        control.live_ids_written[usize::from(is_add)]
            .fetch_add(fingerprints.len() as u64, std::sync::atomic::Ordering::Relaxed);
        Ok(json!({"ids": fingerprints.len(), "junk": junk}))
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|failure| (StatusCode::INTERNAL_SERVER_ERROR, failure.to_string()))?
}

async fn read_body(body: Incoming) -> Result<impl Read, Refusal> {
    let most = limits::LIVE_BODY_BYTES;
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a batch may have at most {most} bytes; split it"));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(limits::LIVE_BODY_TIME, Limited::new(body, most).collect()).await {
        Ok(Ok(body)) => Ok(body.aggregate().reader()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("the body was cut short: {error}"))),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {:?}", limits::LIVE_BODY_TIME))),
    }
}

fn declared(control: &Control, tenant: &str, audience: &str) -> Result<Expiry, String> {
    let loaded = control.state().loaded;
    let Some(live) = loaded.tenants.get(tenant).map(|tenant| &tenant.policy.live) else {
        return Err(text::unknown("tenant", tenant, loaded.tenants.keys().map(String::as_str)));
    };
    live.get(audience).copied().ok_or_else(|| {
        let suggestion = text::suggestion(audience, live.keys().map(String::as_str));
        format!("unknown live audience {}; {suggestion} (declare one under [live.NAME], and reload)", quoted(audience))
    })
}

fn id_type(query: &str) -> Result<Option<IdType>, String> {
    url::form_urlencoded::parse(query.as_bytes()).try_fold(None, |_, (key, value)| match &*key {
        "id_type" => value.parse().map(Some),
        _ => Err(format!("unknown parameter {}; the only one is id_type", quoted(&key))),
    })
}

/// The distinct fingerprints in order, and the number of junk ids. One bad line refuses the whole batch.
fn parse(body: impl Read, id_type: Option<IdType>) -> Result<(Vec<u64>, usize), String> {
    let (mut fingerprints, mut junk, mut number) = (Vec::new(), 0, 0);
    for line in BufReader::new(text::decoded(body)).lines() {
        for line in line.map_err(|error| error.to_string())?.split('\r') {
            number += 1;
            match Cell::read(line, id_type) {
                Cell::Id(digest) => fingerprints.push(digest.fingerprint()),
                Cell::Junk => junk += 1,
                Cell::Blank | Cell::Heading => {}
                Cell::Bad(cause) => {
                    let cause = cause.replace("--id-type", "?id_type=");
                    return Err(format!("line {number}: {} {cause}; nothing was written", quoted(line.trim())));
                }
            }
        }
    }
    fingerprints.sort_unstable();
    fingerprints.dedup();
    Ok((fingerprints, junk))
}
