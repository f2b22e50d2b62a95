use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{client, note, say};
use crate::{
    config::{Channel, MediaId, Settings},
    control,
    device::{IdType, Os},
    media::{self, Call, Reply},
    store::unix_now_ms,
    text::{self, quoted},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The channel to call, which decides the protocol
    channel: String,
    /// The device's ids, such as oaid=1fe9a970-… or imei_md5=f2d5a650…
    #[arg(value_name = "TYPE=ID", value_parser = typed_id)]
    ids: Vec<(IdType, String)>,
    #[arg(long, value_enum, default_value = "android")]
    os: Os,
    /// The device's address, which decides its regions
    #[arg(long)]
    ip: Option<IpAddr>,
    /// The id of one of the medium's experiments that the request is in
    #[arg(long, value_name = "ID")]
    experiment: Vec<u32>,
    /// An id to ask about, where the medium names strategies [default: all of the channel's]
    #[arg(long, value_name = "ID")]
    strategy: Vec<String>,
    /// Mark the request as a test, so that a bid uses up no cap
    #[arg(long)]
    test: bool,
    /// Send a ping
    #[arg(long)]
    ping: bool,
    /// Where to send it [default: the channel's URL on this machine]
    #[arg(long)]
    url: Option<String>,
}

fn typed_id(argument: &str) -> Result<(IdType, String), String> {
    let (id_type, id) = argument.split_once('=').ok_or("write the id's type before it, as in oaid=ID or md5=ID")?;
    let id_type: IdType = id_type.parse()?;
    id_type.digest(id).ok_or_else(|| format!("{} is not an MD5, which has 32 hex digits", quoted(id)))?;
    Ok((id_type, id.into()))
}

pub fn run(settings: &Settings, arguments: Arguments) -> Result<()> {
    let number = settings.channel(&arguments.channel).map_err(|reason| anyhow!(reason))?;
    let strategies = match arguments.strategy.is_empty() {
        true => control::media_ids(settings, number),
        false => arguments.strategy.into_iter().map(MediaId::Text).collect(),
    };
    let Arguments { ids, os, ip, experiment: experiments, test: is_test, ping: is_ping, .. } = arguments;
    let request_id = format!("probe-{:08x}", fastrand::u32(..));
    let call = Call { request_id, unix_ms: unix_now_ms(), ids, os, ip, strategies, experiments, is_test, is_ping };
    let channel = &settings.channels[number];
    let started = Instant::now();
    let reply = send(&arguments.url.unwrap_or_else(|| url(settings, channel)), channel, &call)?;
    note(format!(
        "{} ({:.1?}, connecting included)",
        if is_ping { "ping".into() } else { summary(&reply) },
        started.elapsed()
    ));
    say(format!("{:#}", reply.fields));
    Ok(())
}

pub fn url(settings: &Settings, channel: &Channel) -> String {
    format!("{}/rta/{}", client::base_url(settings.listen), channel.name)
}

pub fn send(url: &str, channel: &Channel, call: &Call) -> Result<Reply> {
    let adapter = media::adapter(channel.terms);
    let request = adapter.write_request(call).map_err(|reason| anyhow!(reason))?;
    let keys = channel.read_signing_keys().map_err(|reason| anyhow!(reason))?;
    let authorization = keys.first().and_then(|key| adapter.sign(&request, key));
    let (status, body) = client::call("POST", url, authorization, &request, channel.deadline + Duration::from_secs(5))?;
    ensure!(status == 200, "{url} answered {status}: {}", quoted(String::from_utf8_lossy(&body).trim()));
    adapter
        .read_reply(&body, &call.strategies)
        .with_context(|| format!("the reply is not {}'s", channel.terms.protocol))
}

pub fn summary(reply: &Reply) -> String {
    let bids: Vec<String> = reply.bids.iter().map(|id| text::one_line(&id.to_string())).collect();
    if bids.is_empty() { "no bid".into() } else { format!("bid: {}", bids.join(", ")) }
}
