//! One `[channels.NAME]` table of `rta-edge.toml`.

use std::{net::IpAddr, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{MediumRules, Secret, source::Source};
use crate::{
    limits,
    text::{self, quoted},
};

/// The media's 60 ms, less 43 ms of network between regions, less a margin.
pub(super) const DEADLINE: Duration = Duration::from_millis(15);

#[derive(Clone, Debug)]
pub struct Channel {
    pub name: String,
    pub rules: &'static MediumRules,
    pub enabled: bool,
    pub deadline: Duration,
    pub min_cache_time: Duration,
    pub no_bid_cache_time: Option<Duration>,
    pub bid_cache_time: Option<Duration>,
    pub echo_id: bool,
    /// `None` for all.
    pub allow: Option<Vec<IpNet>>,
    pub signing_keys: Vec<Secret>,
    pub are_keys_base64: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [channels.NAME] table")]
pub(super) struct ChannelFile {
    protocol: Spanned<String>,
    enabled: Option<bool>,
    deadline: Option<Spanned<String>>,
    min_cache_time: Option<Spanned<String>>,
    no_bid_cache_time: Option<Spanned<String>>,
    bid_cache_time: Option<Spanned<String>>,
    echo_id: Option<Spanned<bool>>,
    allow: Option<Spanned<Vec<Spanned<String>>>>,
    signature: Option<Spanned<SignatureFile>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { key = { env = \"NAME\" }, base64 = false }")]
struct SignatureFile {
    key: Option<Spanned<Value>>,
    base64: bool,
}

impl Channel {
    pub fn allows(&self, peer: IpAddr) -> bool {
        self.allow.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&peer.to_canonical())))
    }

    /// Empty if its requests need no signature.
    pub fn read_signing_keys(&self) -> Result<Vec<Vec<u8>>, String> {
        let read = |key: &Secret| match key.read()? {
            text if self.are_keys_base64 => BASE64_STANDARD.decode(text).map_err(|_| "it is not base64".to_owned()),
            text => Ok(text.into()),
        };
        let keys = self.signing_keys.iter().map(read).collect::<Result<_, _>>();
        keys.map_err(|fault| format!("cannot use the signature's key of channel `{}`: {fault}", self.name))
    }
}

fn ranges(source: &mut Source, written: &Spanned<Vec<Spanned<String>>>) -> Vec<IpNet> {
    if written.get_ref().is_empty() {
        source.error(written, "allow is empty, so nobody could call; leave it out to allow all");
    }
    let range = |written: &Spanned<String>| {
        let text = written.get_ref().trim();
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
        let fault = format!("{} is not an address or a network such as \"203.0.113.0/24\"", quoted(text));
        source.accept(written, range.filter(|range| *range == range.trunc()).ok_or(fault))
    };
    written.get_ref().iter().filter_map(range).collect()
}

pub(super) fn check(
    source: &mut Source,
    name: &Spanned<String>,
    file: &ChannelFile,
    protocols: &[&'static MediumRules],
    folder: &Path,
) -> Option<Channel> {
    source.accept(name, text::check_name("a channel", name.get_ref()));
    if !name.get_ref().is_ascii() {
        source.error(name, "a channel's name is part of a URL, and must be ASCII");
    }
    let protocol = file.protocol.get_ref();
    let rules = protocols
        .iter()
        .find(|rules| rules.protocol == protocol)
        .ok_or_else(|| text::unknown("protocol", protocol, protocols.iter().map(|rules| rules.protocol)));
    let rules = *source.accept(&file.protocol, rules)?;

    let deadline = source.duration(&file.deadline, Duration::from_millis(1), limits::DEADLINE).unwrap_or(DEADLINE);
    let [min_cache_time, no_bid_cache_time, bid_cache_time] =
        [&file.min_cache_time, &file.no_bid_cache_time, &file.bid_cache_time].map(|written| match written {
            Some(written) if rules.max_cache_time.is_zero() => {
                source.accept(written, Err(format!("{protocol} has no cache time")))
            }
            _ => source.duration(written, Duration::ZERO, rules.max_cache_time),
        });
    let min_cache_time = min_cache_time.unwrap_or(rules.min_cache_time);

    if let Some(written) = file.min_cache_time.as_ref().filter(|_| min_cache_time < rules.min_cache_time) {
        let least = humantime::format_duration(rules.min_cache_time);
        source.warn(written, format!("{protocol} caches every answer for at least {least}, so that is used"));
    }
    let min_cache_time = min_cache_time.max(rules.min_cache_time);
    for (written, time) in [(&file.no_bid_cache_time, no_bid_cache_time), (&file.bid_cache_time, bid_cache_time)] {
        if let Some(written) = written.as_ref().filter(|_| time.is_some_and(|time| time <= min_cache_time)) {
            source.warn(written, "this is no longer than min_cache_time, so it is never sent");
        }
    }
    let unechoed = file.echo_id.as_ref().filter(|echo| !echo.get_ref());
    if let Some(written) = unechoed.filter(|_| !rules.id_echo_is_optional) {
        source.warn(written, format!("{protocol} needs the request's id, so it is sent anyway"));
    }
    let signature = file.signature.as_ref().map(Spanned::get_ref);
    match &file.signature {
        Some(written) if !rules.can_sign => source.error(written, format!("{protocol} does not sign its requests")),
        Some(written) if written.get_ref().key.is_none() => source.error(written, "missing key `key`"),
        _ => {}
    }
    Some(Channel {
        allow: file.allow.as_ref().map(|written| ranges(source, written)),
        signing_keys: signature.map(|it| Secret::check_all(source, "key", &it.key, folder)).unwrap_or_default(),
        are_keys_base64: signature.is_some_and(|signature| signature.base64),
        name: name.get_ref().clone(),
        rules,
        enabled: file.enabled.unwrap_or(true),
        deadline,
        min_cache_time,
        no_bid_cache_time,
        bid_cache_time,
        echo_id: unechoed.is_none() || !rules.id_echo_is_optional,
    })
}
