//! `rta-edge links`: prints the tracking links to paste into each medium.

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{note, refuse_if_any, say, warn};
use crate::{
    config::{EventKind, ForwardLink, Settings, Strategy},
    control,
    media::{self, Macros},
    text::quoted,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The tenant whose ads the links are for
    #[arg(long)]
    tenant: String,
    /// Only for this channel
    #[arg(long)]
    channel: Option<String>,
    /// The appid of the WeChat mini-program that the ads promote. Its users have openids, and no device ids
    #[arg(long, value_name = "APPID", value_parser = wechat_appid)]
    wechat_appid: Option<String>,
    /// The server as the media reach it, such as https://rta.example.com
    #[arg(value_parser = base_url)]
    url: Url,
}

fn base_url(text: &str) -> Result<Url> {
    let is_base = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
    Url::parse(text).ok().filter(is_base).context("write it as http://HOST:PORT or https://HOST, with no query")
}

fn wechat_appid(text: &str) -> Result<String> {
    let is_appid = text.len() > 2 && text.starts_with("wx") && text.chars().all(|c| c.is_ascii_alphanumeric());
    is_appid.then(|| text.into()).context("an appid is `wx` and then letters and digits, as in wx0123456789abcdef")
}

pub fn run(settings: &Settings, Arguments { tenant, channel, wechat_appid, url }: Arguments) -> Result<()> {
    let only = channel.map(|name| settings.channel(&name)).transpose()?;
    let policy = control::policy(settings, &tenant)?;
    let key = policy.track_keys.first().with_context(|| {
        format!("{} has no track_keys; add a line such as track_keys = [\"SECRET\"] at its top", policy.file.display())
    })?;
    let base = url.as_str().trim_end_matches('/');
    let channels = media::read_channels(&settings.channels)?;
    let adapters = Vec::from_iter(channels.iter().map(media::adapter));
    let mut printed: Vec<Macros> = Vec::new();
    let mut unknown = Vec::new();
    for (number, channel) in channels.iter().enumerate().filter(|(n, _)| only.is_none_or(|only| only == *n)) {
        let ids = policy.strategies.iter().flat_map(|strategy| strategy.ids.iter().map(move |id| (strategy, id)));
        let ids = Vec::from_iter(ids.filter(|(_, id)| id.channel == number));
        if ids.is_empty() {
            continue;
        }
        let Some(macros) = adapters[number].macros() else {
            unknown
                .push(format!("channel `{}` has no links: {} lacks a [links] table", channel.name, channel.rules.name));
            continue;
        };
        let is_shared = macros.strategy.is_some();
        // A link that several strategies share needs the macros of all of their vendors' links.
        let for_vendors = |own: &Strategy, kind: EventKind| {
            let tables = policy.strategies.iter().filter(|it| is_shared || it.name == own.name).map(|it| &it.forward);
            ForwardLink::parameters(
                tables.chain([&policy.forward]).filter_map(|it| it.get(&number)?[kind as usize].as_ref()),
            )
        };
        for (strategy, id) in ids.into_iter().take(if is_shared { 1 } else { usize::MAX }) {
            let label =
                if is_shared { "every strategy".into() } else { format!("strategy {}", quoted(&strategy.name)) };
            for kind in EventKind::ALL {
                let query = macros.query(kind, key, &id.id, wechat_appid.as_deref()) + &for_vendors(strategy, kind);
                let channel = &channel.name;
                let kind = kind.name();
                say(format!("# {channel}, {label}: {kind}s\n{base}/track/{channel}/{kind}?{query}"));
            }
        }
        printed.push(macros);
    }
    if printed.is_empty() {
        refuse_if_any(&unknown)?;
    }
    unknown.iter().for_each(warn);
    let scope = if only.is_some() { " on that channel" } else { "" };
    ensure!(!printed.is_empty(), "tenant `{tenant}` has no strategy{scope}");
    note("Each link holds the tenant's first key. Paste it into the medium's console as it stands.");
    match (printed.iter().any(|macros| macros.openid.is_some()), wechat_appid) {
        (true, None) => note(
            "For a WeChat mini-program, add --wechat-appid APPID: without it, events with an openid count towards no cap.",
        ),
        (false, Some(_)) => note("warning: --wechat-appid has no effect, since none of these media sends openids"),
        _ => {}
    }
    if url.domain().is_none() && printed.iter().any(|macros| macros.needs_domain) {
        let host = url.host_str().unwrap_or_default();
        note(format!(
            "warning: {host} is an IP address. Tencent refuses such a link, and others may; use a domain name"
        ));
    }
    Ok(())
}
