use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
};
use serde_json::{Value, json};

use super::{Ready, audiences, live, metrics, paths};
use crate::{
    control::{Control, PauseError},
    decide::Pause,
};

pub type Response = hyper::Response<Full<Bytes>>;

pub type Refusal = (StatusCode, String);

#[derive(Clone, Copy)]
enum Route {
    Alive,
    Ready,
    Metrics,
    Status,
    Reload,
    SetPaused(bool),
    ListAudiences,
    CountAudiences,
    WriteLive { is_add: bool },
}

const ROUTES: [(&str, Method, Route); 11] = [
    ("/healthz", Method::GET, Route::Alive),
    ("/readyz", Method::GET, Route::Ready),
    ("/metrics", Method::GET, Route::Metrics),
    ("/v1/status", Method::GET, Route::Status),
    ("/v1/reload", Method::POST, Route::Reload),
    ("/v1/pause", Method::POST, Route::SetPaused(true)),
    ("/v1/resume", Method::POST, Route::SetPaused(false)),
    ("/v1/tenants/T/audiences", Method::GET, Route::ListAudiences),
    ("/v1/tenants/T/audiences/count", Method::GET, Route::CountAudiences),
    ("/v1/tenants/T/live/NAME/add", Method::POST, Route::WriteLive { is_add: true }),
    ("/v1/tenants/T/live/NAME/remove", Method::POST, Route::WriteLive { is_add: false }),
];

pub async fn answer(request: Request<Incoming>, ready: &Ready) -> Response {
    let Some((_, method, route)) = ROUTES.into_iter().find(|(path, ..)| paths::fits(path, request.uri().path())) else {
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
    let query = request.uri().query().unwrap_or_default().to_owned();
    match (route, ready.load_full()) {
        (Route::Ready, Some(control)) if control.is_stopping.load(Relaxed) => {
            error(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping")
        }
        (Route::Alive, _) | (Route::Ready, Some(_)) => reply(StatusCode::OK, "text/plain", "ok\n".into()),
        (_, None) => error(StatusCode::SERVICE_UNAVAILABLE, "the server is starting"),
        (Route::WriteLive { is_add }, Some(control)) => respond(live::write(request, control, is_add).await),
        (_, Some(control)) => {
            let answered = tokio::task::spawn_blocking(move || act(route, request.uri().path(), &query, control)).await;
            answered.unwrap_or_else(|failure| error(StatusCode::INTERNAL_SERVER_ERROR, failure))
        }
    }
}

/// The routes that may block.
fn act(route: Route, path: &str, query: &str, control: Arc<Control>) -> Response {
    match route {
        Route::Reload => match control.reload() {
            Ok(outcome) if outcome.refused.is_empty() => data(StatusCode::OK, json!(outcome)),
            Ok(outcome) => data(StatusCode::UNPROCESSABLE_ENTITY, json!(outcome)),
            Err(reason) => {
                let tenants = control.state().loaded.tenants.keys().map(|name| (name.clone(), json!(reason))).collect();
                let body = json!({"applied": [], "refused": Value::Object(tenants), "warnings": [], "error": reason});
                data(StatusCode::UNPROCESSABLE_ENTITY, body)
            }
        },
        Route::SetPaused(paused) => set_paused(query, paused, &control),
        Route::ListAudiences => audiences::list(path, &control),
        Route::CountAudiences => audiences::count(path, query, &control),
        Route::Metrics => match metrics::render(control) {
            Ok(page) => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page),
            Err(failure) => error(StatusCode::INTERNAL_SERVER_ERROR, failure),
        },
        Route::Status | Route::Alive | Route::Ready | Route::WriteLive { .. } => {
            let state = control.state();
            let (tenants, refused) = (Vec::from_iter(state.loaded.tenants.keys()), &state.loaded.outcome.refused);
            let version = env!("CARGO_PKG_VERSION");
            data(
                StatusCode::OK,
                json!({"version": version, "tenants": tenants, "refused": refused, "paused": state.pauses}),
            )
        }
    }
}

fn set_paused(query: &str, paused: bool, control: &Control) -> Response {
    let parameters = url::form_urlencoded::parse(query.as_bytes()).map(|(key, value)| (key.into(), json!(value)));
    let Ok(target) = serde_json::from_value::<Pause>(Value::Object(parameters.collect())) else {
        return error(StatusCode::BAD_REQUEST, "give ?tenant=T, ?tenant=T&strategy=S or ?channel=C");
    };
    match control.set_paused(target, paused) {
        Ok(pauses) => data(StatusCode::OK, json!({"paused": pauses})),
        Err(failure @ PauseError::Unknown(_)) => error(StatusCode::NOT_FOUND, failure),
        Err(failure @ PauseError::BeingReplaced) => error(StatusCode::SERVICE_UNAVAILABLE, failure),
        Err(failure @ PauseError::Unsaved(_)) => error(StatusCode::INTERNAL_SERVER_ERROR, failure),
    }
}

pub fn respond(outcome: Result<Value, Refusal>) -> Response {
    outcome.map_or_else(|(status, reason)| error(status, reason), |body| data(StatusCode::OK, body))
}

fn error(status: StatusCode, message: impl ToString) -> Response {
    data(status, json!({"error": message.to_string()}))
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
