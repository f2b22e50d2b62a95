//! Which request does what, and who may make it. docs/openapi.json describes the same routes.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::{Value, json};

use super::{Ready, audiences, devices, gate, live, metrics, paths, policies, turns, uploads};
use crate::{
    audience::index,
    config::Role,
    control::{Cause, Control, SwitchError},
    decide::Pause,
};

pub type Response = hyper::Response<Full<Bytes>>;

pub type Refusal = (StatusCode, String);

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Alive,
    Ready,
    Metrics,
    Description,
    Status,
    Reload,
    SetPaused(bool),
    ListHot,
    ListBlocked,
    SetBlocked(bool),
    ReadPolicy,
    WritePolicy,
    PolicyHistory,
    ListAudiences,
    CountAudiences,
    ImportAudience,
    DeleteAudience,
    WriteLive { is_add: bool },
}

const ROUTES: [(&str, Method, Route); 21] = [
    ("/healthz", Method::GET, Route::Alive),
    ("/readyz", Method::GET, Route::Ready),
    ("/metrics", Method::GET, Route::Metrics),
    ("/v1/openapi.json", Method::GET, Route::Description),
    ("/v1/status", Method::GET, Route::Status),
    ("/v1/reload", Method::POST, Route::Reload),
    ("/v1/pause", Method::POST, Route::SetPaused(true)),
    ("/v1/resume", Method::POST, Route::SetPaused(false)),
    ("/v1/hot", Method::GET, Route::ListHot),
    ("/v1/blocked", Method::GET, Route::ListBlocked),
    ("/v1/blocked/add", Method::POST, Route::SetBlocked(true)),
    ("/v1/blocked/remove", Method::POST, Route::SetBlocked(false)),
    ("/v1/tenants/T/policy", Method::GET, Route::ReadPolicy),
    ("/v1/tenants/T/policy/push", Method::POST, Route::WritePolicy),
    ("/v1/tenants/T/policy/history", Method::GET, Route::PolicyHistory),
    ("/v1/tenants/T/audiences", Method::GET, Route::ListAudiences),
    ("/v1/tenants/T/audiences/count", Method::GET, Route::CountAudiences),
    ("/v1/tenants/T/audiences/NAME/import", Method::POST, Route::ImportAudience),
    ("/v1/tenants/T/audiences/NAME/delete", Method::POST, Route::DeleteAudience),
    ("/v1/tenants/T/live/NAME/add", Method::POST, Route::WriteLive { is_add: true }),
    ("/v1/tenants/T/live/NAME/remove", Method::POST, Route::WriteLive { is_add: false }),
];

pub async fn answer(request: Request<Incoming>, ready: &Ready) -> Response {
    let Some((pattern, method, route)) = ROUTES.into_iter().find(|(path, ..)| paths::fits(path, request.uri().path()))
    else {
        let routes = ROUTES.map(|(path, method, _)| format!("{method} {path}")).join(", ");
        return error(StatusCode::NOT_FOUND, format!("no such route; there are {routes}"));
    };
    if request.method() != method && (request.method(), &method) != (&Method::HEAD, &Method::GET) {
        let mut response = error(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {method}"));
        response
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static(if method == Method::GET { "GET" } else { "POST" }));
        return response;
    }
    let control = match (route, ready.load_full()) {
        (Route::Ready, Some(control)) if control.is_stopping.load(Relaxed) => {
            return error(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
        }
        (Route::Alive, _) | (Route::Ready, Some(_)) => return reply(StatusCode::OK, "text/plain", "ok\n".into()),
        (_, None) => return error(StatusCode::SERVICE_UNAVAILABLE, "the server is starting"),
        (_, Some(control)) => control,
    };
    let admitted = gate::role(request.headers(), &control.tokens.load(), route == Route::ReadPolicy).and_then(|role| {
        permit(&role, pattern, route, request.uri().path(), &control)?;
        Ok((turns::admit(&role)?, role))
    });
    let (_place, role) = match admitted {
        Ok(admitted) => admitted,
        Err(refusal) => return respond(Err(refusal)),
    };
    match route {
        Route::WriteLive { is_add } => respond(live::write(request, control, is_add).await),
        Route::SetBlocked(blocked) => respond(devices::set_blocked(request, control, blocked).await),
        Route::WritePolicy => respond(policies::write(request, control, role).await),
        Route::ImportAudience => respond(uploads::import(request, control).await),
        Route::DeleteAudience => respond(uploads::delete(request, control).await),
        _ => {
            let act =
                move || Ok(act(route, request.uri().path(), request.uri().query().unwrap_or_default(), role, control));
            blocking(act).await.unwrap_or_else(|refusal| respond(Err(refusal)))
        }
    }
}

/// A tenant reaches what is under its own name, and its part of the figures.
fn permit(role: &Role, pattern: &str, route: Route, path: &str, control: &Control) -> Result<(), Refusal> {
    let Role::Tenant(tenant) = role else { return Ok(()) };
    let is_own =
        pattern.starts_with("/v1/tenants/") && paths::name("a tenant", path, 2).is_ok_and(|name| name == *tenant);
    match route {
        Route::Metrics | Route::Status | Route::Description => Ok(()),
        _ if !is_own => Err((StatusCode::FORBIDDEN, format!("this token reaches only tenant `{tenant}`"))),
        // It may have been refused for having too many ids.
        Route::DeleteAudience if index::path(&control.shared.settings.data_dir, tenant).exists() => Ok(()),
        // Their own messages about a tenant that is not loaded would name others.
        Route::ListAudiences | Route::CountAudiences | Route::WriteLive { .. } | Route::DeleteAudience
            if !control.state().loaded.tenants.contains_key(tenant) =>
        {
            Err((StatusCode::NOT_FOUND, format!("tenant `{tenant}` has no policy in force; see /v1/status")))
        }
        _ => Ok(()),
    }
}

/// The routes that take no body, and may block.
fn act(route: Route, path: &str, query: &str, role: Role, control: Arc<Control>) -> Response {
    let only = if let Role::Tenant(tenant) = role { Some(tenant) } else { None };
    match route {
        Route::Reload => match control.reload(Cause::Asked) {
            Ok(outcome) if outcome.refused.is_empty() => data(StatusCode::OK, json!(outcome)),
            Ok(outcome) => data(StatusCode::UNPROCESSABLE_ENTITY, json!(outcome)),
            Err(reason) => {
                let tenants = control.state().loaded.tenants.keys().map(|name| (name.clone(), json!(reason))).collect();
                let body = json!({"applied": [], "refused": Value::Object(tenants), "warnings": [], "error": reason});
                data(StatusCode::UNPROCESSABLE_ENTITY, body)
            }
        },
        Route::SetPaused(paused) => respond(set_paused(query, paused, &control)),
        Route::ListHot => respond(devices::hottest(&control)),
        Route::ListBlocked => data(StatusCode::OK, json!({"blocked": *control.state().blocked.items})),
        Route::ReadPolicy => respond(policies::read(path, query, &control)),
        Route::PolicyHistory => respond(policies::history(path, &control)),
        Route::ListAudiences => audiences::list(path, &control),
        Route::CountAudiences => audiences::count(path, query, &control),
        Route::Description => reply(StatusCode::OK, "application/json", include_str!("../../docs/openapi.json").into()),
        Route::Metrics => match metrics::render(control, only) {
            Ok(page) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page),
            Err(failure) => error(StatusCode::INTERNAL_SERVER_ERROR, failure),
        },
        _ => {
            let mut status = control.status();
            only.iter().for_each(|tenant| status.keep_only(tenant));
            data(StatusCode::OK, json!(status))
        }
    }
}

fn set_paused(query: &str, paused: bool, control: &Control) -> Result<Value, Refusal> {
    let parameters = url::form_urlencoded::parse(query.as_bytes()).map(|(key, value)| (key.into(), json!(value)));
    let target = serde_json::from_value::<Pause>(Value::Object(parameters.collect()));
    let target = target.map_err(|_| bad_request("give ?tenant=T, ?tenant=T&strategy=S or ?channel=C"))?;
    let pauses = control.set_paused(target, paused).map_err(refuse_switch)?;
    Ok(json!({"paused": pauses, "is_shared": control.state().pauses.is_shared()}))
}

pub fn refuse_switch(failure: SwitchError) -> Refusal {
    let status = match failure {
        SwitchError::Unknown(_) => StatusCode::NOT_FOUND,
        SwitchError::TooMany => StatusCode::PAYLOAD_TOO_LARGE,
        SwitchError::BeingReplaced | SwitchError::Unshared(_) => StatusCode::SERVICE_UNAVAILABLE,
        SwitchError::Unsaved(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, failure.to_string())
}

pub fn bad_request(reason: impl ToString) -> Refusal {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

/// Off the listener's own thread. The work goes on if its client leaves.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|failure| (StatusCode::INTERNAL_SERVER_ERROR, failure.to_string()))?
}

pub fn respond(outcome: Result<Value, Refusal>) -> Response {
    outcome.map_or_else(|(status, reason)| error(status, reason), |body| data(StatusCode::OK, body))
}

fn error(status: StatusCode, message: impl ToString) -> Response {
    let mut response = data(status, json!({"error": message.to_string()}));
    match status {
        StatusCode::UNAUTHORIZED => response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        StatusCode::TOO_MANY_REQUESTS => response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1")),
        _ => None,
    };
    response
}

fn data(status: StatusCode, body: Value) -> Response {
    reply(status, "application/json", format!("{body}\n"))
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
