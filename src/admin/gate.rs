//! Who a request to the admin listener is from, and whether a web page has sent it.

use std::net::IpAddr;

use hyper::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN, USER_AGENT},
    http::uri::Authority,
};

use super::replies::Refusal;
use crate::config::{Role, Tokens};

pub fn role(headers: &HeaderMap, tokens: &Tokens, shows_secrets: bool) -> Result<Role, Refusal> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let (host, origin) = (header(HOST.as_str()).unwrap_or_default(), header(ORIGIN.as_str()));
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    // Behind a proxy the browser's word counts, since the Host that we see is not the page's.
    let is_foreign = match header("sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => origin.is_some_and(|origin| !is_own(origin)),
    };
    // A page can have its own name resolve to this machine. With no token, only the name gives it away.
    let is_browser = origin.is_some() || header(USER_AGENT.as_str()).is_some_and(|agent| agent.starts_with("Mozilla/"));
    // Its GET need not look like a browser's, so where keys or ids are shown the name is checked for every caller.
    if is_foreign || (is_browser || shows_secrets) && !tokens.are_needed() && !names_this_machine(host) {
        return Err((StatusCode::FORBIDDEN, "a web page of another origin may not use this listener".into()));
    }
    let bearer = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let token = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let fault =
        if token.is_some() { "this token is not known" } else { "this needs the header `Authorization: Bearer TOKEN`" };
    tokens.role(token).ok_or((StatusCode::UNAUTHORIZED, fault.into()))
}

fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
