//! Serves the console: one web page with its style and its scripts inline. It gets all that it shows from the admin
//! API.

use std::sync::LazyLock;

use base64::prelude::*;
use hyper::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue},
};
use ring::digest::{SHA256, digest};

use super::replies::{Response, reply};
use crate::device::IdType;

const STYLE: &str = include_str!("style.css");
/// The scripts, joined into one JavaScript module in which each file uses those before it.
const SCRIPT: &str = concat!(
    include_str!("page.js"),
    include_str!("api.js"),
    include_str!("series.js"),
    include_str!("charts.js"),
    include_str!("tables.js"),
    include_str!("builder.js"),
    include_str!("explain.js"),
    include_str!("main.js"),
);

static PAGE: LazyLock<String> = LazyLock::new(|| {
    let page = include_str!("index.html").replace("<style></style>", &format!("<style>{STYLE}</style>"));
    let option = |name| format!("<option{}>{name}</option>", if name == "oaid" { " selected" } else { "" });
    let page = page.replace("<!-- id types -->", &String::from_iter(IdType::names().map(option)));
    page.replace("</script>", &format!("{SCRIPT}</script>"))
});

/// The page's Content-Security-Policy. With it the browser runs no other script, treats no text as markup, and calls no
/// other host.
static CSP: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes())));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
});

pub fn page() -> Response {
    let mut response = reply(StatusCode::OK, "text/html; charset=utf-8", PAGE.as_str());
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(CSP.as_str()));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}
