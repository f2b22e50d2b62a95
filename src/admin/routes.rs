//! Maps each request to its handler, and checks that the caller may make it. docs/openapi.json describes the same
//! routes.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    header::{ALLOW, HeaderValue},
};
use serde_json::{Value, json};

use super::{
    Ready, audiences, auth,
    connections::Busy,
    console, devices, explaining, exports, live, metrics, paths, pauses, people, policies,
    replies::{ApiError, Response, blocking, data, error, reply, respond, try_again},
    results, throttle, uploads,
};
use crate::{
    audience::index,
    config::Role,
    control::{NodeStatus, Publisher, Readiness, ReloadCause, Reloader, Services},
};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Console,
    Alive,
    Ready,
    Metrics,
    Description,
    Status,
    Reload,
    SetPaused(bool),
    ExplainIds,
    ExplainRequest,
    ListHot,
    ListBlocked,
    SetBlocked(bool),
    ReadPolicy,
    WritePolicy,
    PolicyHistory,
    ListAudiences,
    CountAudiences,
    ExportAudiences,
    ImportAudience,
    DeleteAudience,
    WriteLive { is_add: bool },
    ImportPeople,
    RollBackPeople,
    ErasePeople,
    ShowPerson,
    AddEvents,
    AddCosts,
    Report,
    Lift,
}

const ROUTES: [(&str, Method, Route); 33] = [
    ("/", Method::GET, Route::Console),
    ("/healthz", Method::GET, Route::Alive),
    ("/readyz", Method::GET, Route::Ready),
    ("/metrics", Method::GET, Route::Metrics),
    ("/v1/openapi.json", Method::GET, Route::Description),
    ("/v1/status", Method::GET, Route::Status),
    ("/v1/reload", Method::POST, Route::Reload),
    ("/v1/pause", Method::POST, Route::SetPaused(true)),
    ("/v1/resume", Method::POST, Route::SetPaused(false)),
    ("/v1/explain", Method::GET, Route::ExplainIds),
    ("/v1/explain/request", Method::POST, Route::ExplainRequest),
    ("/v1/hot", Method::GET, Route::ListHot),
    ("/v1/blocked", Method::GET, Route::ListBlocked),
    ("/v1/blocked/add", Method::POST, Route::SetBlocked(true)),
    ("/v1/blocked/remove", Method::POST, Route::SetBlocked(false)),
    ("/v1/tenants/T/policy", Method::GET, Route::ReadPolicy),
    ("/v1/tenants/T/policy/push", Method::POST, Route::WritePolicy),
    ("/v1/tenants/T/policy/history", Method::GET, Route::PolicyHistory),
    ("/v1/tenants/T/audiences", Method::GET, Route::ListAudiences),
    ("/v1/tenants/T/audiences/count", Method::GET, Route::CountAudiences),
    ("/v1/tenants/T/audiences/export", Method::GET, Route::ExportAudiences),
    ("/v1/tenants/T/audiences/NAME/import", Method::POST, Route::ImportAudience),
    ("/v1/tenants/T/audiences/NAME/delete", Method::POST, Route::DeleteAudience),
    ("/v1/tenants/T/live/NAME/add", Method::POST, Route::WriteLive { is_add: true }),
    ("/v1/tenants/T/live/NAME/remove", Method::POST, Route::WriteLive { is_add: false }),
    ("/v1/tenants/T/people/import", Method::POST, Route::ImportPeople),
    ("/v1/tenants/T/people/rollback", Method::POST, Route::RollBackPeople),
    ("/v1/tenants/T/people/erase", Method::POST, Route::ErasePeople),
    ("/v1/tenants/T/people/show", Method::GET, Route::ShowPerson),
    ("/v1/tenants/T/events", Method::POST, Route::AddEvents),
    ("/v1/tenants/T/cost", Method::POST, Route::AddCosts),
    ("/v1/tenants/T/report", Method::GET, Route::Report),
    ("/v1/tenants/T/report/lift", Method::GET, Route::Lift),
];

/// Routes, authorizes and handles one request. `busy` is kept for as long as the request has work under way.
pub async fn answer(request: Request<Incoming>, ready: &Ready, busy: Busy) -> Response {
    if let Err(refusal) = auth::check_single_headers(request.headers()) {
        return respond(Err(refusal));
    }
    let Some((pattern, method, route)) =
        ROUTES.into_iter().find(|(path, ..)| paths::matches_pattern(path, request.uri().path()))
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
    let services = match (route, ready.load_full()) {
        (Route::Console | Route::Alive, _) => return public_page(route),
        (_, None) => return try_again("the server is starting"),
        (Route::Ready, Some(services)) => {
            return services
                .readiness
                .check()
                .map_or_else(|why| error(StatusCode::SERVICE_UNAVAILABLE, why), |()| public_page(route));
        }
        (_, Some(services)) => services,
    };
    let admitted = async {
        // Prometheus calls a target by whatever name it was given, and the metrics hold no id or key.
        let role = auth::role(request.headers(), &services.tokens.load(), route == Route::Metrics)?;
        // A pause may use the connections that other requests must leave free.
        let is_a_pause = matches!(route, Route::SetPaused(_));
        let permit = if is_a_pause { None } else { Some(throttle::admit(&role)?) };
        authorize(&role, pattern, route, request.uri().path(), &services.publisher).await?;
        Ok((permit, role))
    };
    let (permit, role) = match admitted.await {
        Ok(admitted) => admitted,
        Err(refusal) => return respond(Err(refusal)),
    };
    let response = dispatch(route, request, role, services).await.unwrap_or_else(|refusal| respond(Err(refusal)));
    if route != Route::ExportAudiences {
        return response;
    }
    // An export goes on for as long as its body does, so the body holds the connection and the permit.
    let under_way = (busy, permit);
    response.map(|body| {
        body.map_frame(move |frame| {
            let _held = &under_way;
            frame
        })
        .boxed_unsync()
    })
}

/// Checks that the role may use the route. A tenant reaches what is under its own name, and its own part of the
/// metrics, the status and explanations.
async fn authorize(
    role: &Role,
    pattern: &str,
    route: Route,
    path: &str,
    publisher: &Publisher,
) -> Result<(), ApiError> {
    let Role::Tenant(tenant) = role else { return Ok(()) };
    let is_own =
        pattern.starts_with("/v1/tenants/") && paths::name("a tenant", path, 2).is_ok_and(|name| name == *tenant);
    match route {
        Route::Metrics | Route::Status | Route::Description | Route::ExplainIds | Route::ExplainRequest => Ok(()),
        _ if !is_own => Err((StatusCode::FORBIDDEN, format!("this token reaches only tenant `{tenant}`"))),
        // A tenant that is not loaded may still delete audiences, since it may have been refused for having too many
        // ids.
        Route::DeleteAudience | Route::RollBackPeople | Route::ErasePeople if has_index(publisher, tenant).await => {
            Ok(())
        }
        // These handlers' own messages about a tenant that is not loaded would name other tenants.
        Route::ListAudiences
        | Route::CountAudiences
        | Route::ExportAudiences
        | Route::WriteLive { .. }
        | Route::DeleteAudience
        | Route::RollBackPeople
        | Route::ErasePeople
            if !publisher.loaded().tenants.contains_key(tenant) =>
        {
            Err((StatusCode::NOT_FOUND, format!("tenant `{tenant}` has no policy in force; see /v1/status")))
        }
        _ => Ok(()),
    }
}

async fn has_index(publisher: &Publisher, tenant: &str) -> bool {
    let path = index::path(&publisher.settings.data_dir, tenant);
    blocking(move || Ok(path.exists())).await == Ok(true)
}

/// Calls the handler of a request that has been authorized, with the services that it uses.
async fn dispatch(
    route: Route,
    request: Request<Incoming>,
    role: Role,
    services: Arc<Services>,
) -> Result<Response, ApiError> {
    let path = request.uri().path().to_owned();
    let query = request.uri().query().unwrap_or_default().to_owned();
    let only_tenant = if let Role::Tenant(tenant) = &role { Some(tenant.clone()) } else { None };
    let publisher = services.publisher.clone();
    let stored = services.stored_audiences.clone();
    let json = match route {
        Route::Console | Route::Alive | Route::Ready => return Ok(public_page(route)),
        Route::Description => {
            return Ok(reply(StatusCode::OK, "application/json", include_str!("../../docs/openapi.json")));
        }
        Route::Metrics => return blocking(move || metrics_page(services, only_tenant)).await,
        Route::Reload => return blocking(move || Ok(reload(&services.reloader, &publisher))).await,
        Route::ExportAudiences => return exports::export(path, query, publisher, stored).await,
        Route::Status => blocking(move || Ok(status(&publisher, &services.readiness, only_tenant))).await,
        Route::SetPaused(paused) => return Ok(pauses::set(&query, paused, services.switches.clone()).await),
        Route::ExplainIds => {
            blocking(move || explaining::explain_ids(&query, only_tenant, &publisher, &services.explainer)).await
        }
        Route::ExplainRequest => {
            explaining::explain_request(request, only_tenant, publisher, services.explainer.clone()).await
        }
        Route::ListHot => blocking(move || devices::hottest(&services.hottest.load(), &publisher)).await,
        Route::ListBlocked => blocking(move || Ok(json!({"blocked": *publisher.state().blocked.items}))).await,
        Route::SetBlocked(blocked) => devices::set_blocked(request, services.switches.clone(), blocked).await,
        Route::ReadPolicy => blocking(move || policies::read(&path, &query, &services.editor)).await,
        Route::WritePolicy => policies::write(request, services.editor.clone(), publisher, role).await,
        Route::PolicyHistory => blocking(move || policies::history(&path, &services.editor)).await,
        Route::ListAudiences => blocking(move || audiences::list(&path, publisher.loaded(), &stored)).await,
        Route::CountAudiences => blocking(move || audiences::count(&path, &query, &publisher, &stored)).await,
        Route::ImportAudience => uploads::import(request, publisher, services.reloader.clone()).await,
        Route::DeleteAudience => uploads::delete(request, publisher, services.reloader.clone()).await,
        Route::WriteLive { is_add } => live::write(request, publisher, stored, is_add).await,
        Route::ImportPeople => people::import(request, publisher, services.reloader.clone()).await,
        Route::RollBackPeople => people::roll_back(request, publisher, services.reloader.clone()).await,
        Route::ErasePeople => people::erase(request, publisher, services.reloader.clone()).await,
        Route::AddEvents => results::add_events(request, services.results.clone(), publisher).await,
        Route::AddCosts => results::add_costs(request, services.results.clone(), publisher).await,
        Route::Report => return results::report(&path, &query, services.results.clone()).await,
        Route::Lift => return results::lift(&path, &query, services.results.clone()).await,
        Route::ShowPerson => blocking(move || people::show(&path, &query, &publisher, &services.explainer)).await,
    };
    Ok(respond(json))
}

/// Returns the response of a route that needs no token.
fn public_page(route: Route) -> Response {
    if route == Route::Console { console::page() } else { reply(StatusCode::OK, "text/plain", "ok\n") }
}

fn metrics_page(services: Arc<Services>, only_tenant: Option<String>) -> Result<Response, ApiError> {
    let page = metrics::render(services, only_tenant)
        .map_err(|failure| (StatusCode::INTERNAL_SERVER_ERROR, failure.to_string()))?;
    Ok(reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page))
}

fn status(publisher: &Publisher, readiness: &Readiness, only_tenant: Option<String>) -> Value {
    let mut status = NodeStatus::current(publisher, readiness);
    only_tenant.iter().for_each(|tenant| status.keep_only(tenant));
    json!(status)
}

fn reload(reloader: &Reloader, publisher: &Publisher) -> Response {
    match reloader.reload(ReloadCause::Requested) {
        Ok(outcome) if outcome.refused.is_empty() => data(StatusCode::OK, json!(outcome)),
        Ok(outcome) => data(StatusCode::UNPROCESSABLE_ENTITY, json!(outcome)),
        Err(error) => {
            let reason = error.to_string();
            let tenants = publisher.loaded().tenants.keys().map(|name| (name.clone(), json!(reason))).collect();
            let body = json!({"applied": [], "refused": Value::Object(tenants), "warnings": [], "error": reason});
            data(StatusCode::UNPROCESSABLE_ENTITY, body)
        }
    }
}
