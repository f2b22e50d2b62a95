//! Checks the `[sync]` table of `rta-edge.toml`, which configures the `uid` cookie that id sync sets.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::source::Source;
use crate::limits;

const COOKIE_LIFE: Duration = Duration::from_secs(180 * 86_400);

#[derive(Debug)]
pub struct SyncSettings {
    /// Everything that follows the cookie's value in the `Set-Cookie` header.
    pub cookie_attributes: String,
}

/// The `[sync]` table before it is checked.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [sync] table")]
pub(super) struct SyncFile {
    cookie_domain: Option<Spanned<String>>,
    cookie_life: Option<Spanned<String>>,
    secure_cookie: Option<bool>,
}

pub(super) fn check(source: &mut Source, file: SyncFile) -> SyncSettings {
    let life = source.duration(&file.cookie_life, Duration::from_secs(1), limits::COOKIE_LIFE).unwrap_or(COOKIE_LIFE);
    let domain = file.cookie_domain.and_then(|configured| {
        let name = configured.get_ref().trim_start_matches('.');
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-'));
        let name = url::Host::parse(name).ok().map(|host| host.to_string()).filter(is_plain);
        source.accept(&configured, name.ok_or("cookie_domain must be a domain alone, such as \"example.com\""))
    });
    let domain = domain.map(|name| format!("; Domain={name}")).unwrap_or_default();
    // Browsers send a cookie from another site's page only if it has both `SameSite=None` and `Secure`.
    let cross_site = if file.secure_cookie.unwrap_or(true) { "; SameSite=None; Secure" } else { "" };
    SyncSettings { cookie_attributes: format!("; Max-Age={}; Path=/{domain}; HttpOnly{cross_site}", life.as_secs()) }
}
