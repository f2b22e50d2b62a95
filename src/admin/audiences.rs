//! Lists and counts the audiences in force: those of the last load, whatever has been imported since.

use hyper::StatusCode;
use serde_json::json;

use super::{
    counting, paths,
    routes::{Refusal, Response, respond},
};
use crate::{
    audience::{self, Expression, NotImported, Selection, SelectionError, index::Index},
    control::Control,
    text::{self, quoted},
};

pub fn list(path: &str, control: &Control) -> Response {
    let list = |(tenant, index): (String, Index)| audience::list(&index, control.stored_audiences(&tenant));
    respond(index_in_force(path, control).map(|found| json!({"audiences": list(found)})))
}

pub fn count(path: &str, query: &str, control: &Control) -> Response {
    respond(index_in_force(path, control).and_then(|(tenant, index)| {
        let expression = expression(query).map_err(|reason| (StatusCode::BAD_REQUEST, reason))?;
        if let Some(stored) = NotImported::find(&expression, &index, || control.stored_audiences(&tenant)) {
            let count = stored.count(&expression).map_err(|reason| (StatusCode::BAD_REQUEST, reason.to_string()))?;
            return Ok(json!({"count": count}));
        }
        let counted = counting::run(|| Ok(Selection::new(&index, &expression)?.count()?));
        match counted.map_err(|reason| (StatusCode::INTERNAL_SERVER_ERROR, reason))? {
            Ok(count) => Ok(json!({"count": count})),
            Err(failure @ SelectionError::Unknown(_)) => Err((StatusCode::NOT_FOUND, failure.to_string())),
            Err(failure @ SelectionError::Index(_)) => Err((StatusCode::INTERNAL_SERVER_ERROR, failure.to_string())),
        }
    }))
}

fn expression(query: &str) -> Result<Expression, String> {
    match &Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()))[..] {
        [(key, written)] if key == "expression" => Expression::parse(written),
        _ => Err("give ?expression=EXPR, URL-encoded, and no other parameter".into()),
    }
}

/// A handle of its own, so that a long count does not keep the old table alive through a reload.
fn index_in_force(path: &str, control: &Control) -> Result<(String, Index), Refusal> {
    let tenant = paths::name("a tenant", path, 2).map_err(|reason| (StatusCode::BAD_REQUEST, reason))?;
    let loaded = control.state().loaded;
    let columns = loaded.plan.table.tenants().find(|columns| columns.tenant == tenant);
    columns.map(|columns| (tenant.clone(), columns.index().clone())).ok_or_else(|| {
        let reason = match loaded.outcome.refused.get(&tenant) {
            Some(reason) => format!("tenant {} is not loaded: {reason}", quoted(&tenant)),
            None => text::unknown("tenant", &tenant, loaded.tenants.keys().map(String::as_str)),
        };
        (StatusCode::NOT_FOUND, reason)
    })
}
