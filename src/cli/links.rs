use anyhow::{Context, Result, anyhow, ensure};
use url::Url;

use super::{note, say};
use crate::{
    config::{EventKind, Settings},
    control, media,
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
    /// The server as the media reach it, such as https://rta.example.com
    #[arg(value_parser = base_url)]
    url: Url,
}

fn base_url(text: &str) -> Result<Url, &'static str> {
    let is_base = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
    Url::parse(text).ok().filter(is_base).ok_or("write it as http://HOST:PORT or https://HOST, with no query")
}

pub fn run(settings: &Settings, Arguments { tenant, channel, url }: Arguments) -> Result<()> {
    let only = channel.map(|name| settings.channel(&name)).transpose().map_err(|reason| anyhow!(reason))?;
    let policy = control::policy(settings, &tenant).map_err(|reason| anyhow!(reason))?;
    let key = policy.track_keys.first().with_context(|| {
        format!("{} has no track_keys; add a line such as track_keys = [\"SECRET\"] at its top", policy.file.display())
    })?;
    let (base, mut links) = (url.as_str().trim_end_matches('/'), 0);
    for (number, channel) in settings.channels.iter().enumerate().filter(|(n, _)| only.is_none_or(|only| only == *n)) {
        let Some(macros) = media::adapter(channel.terms).macros() else {
            note(format!(
                "warning: no source gives {}'s macros; write channel `{}`'s links by hand",
                channel.terms.protocol, channel.name
            ));
            continue;
        };
        let ids = policy.strategies.iter().flat_map(|strategy| strategy.ids.iter().map(move |id| (strategy, id)));
        let is_shared = macros.strategy.is_some();
        for (strategy, id) in ids.filter(|(_, id)| id.channel == number).take(if is_shared { 1 } else { usize::MAX }) {
            let whose =
                if is_shared { "every strategy".into() } else { format!("strategy {}", quoted(&strategy.name)) };
            for kind in EventKind::ALL {
                let (channel, query, kind) = (&channel.name, macros.query(kind, key, &id.id), kind.name());
                say(format!("# {channel}, {whose}: {kind}s\n{base}/track/{channel}/{kind}?{query}"));
                links += 1;
            }
        }
    }
    ensure!(links > 0, "tenant `{tenant}` has no strategy{}", if only.is_some() { " on that channel" } else { "" });
    note("Each link holds the tenant's first key. Paste it into the medium's console as it stands.");
    Ok(())
}
