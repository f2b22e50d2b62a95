//! Checks one `[channels.NAME]` table of `rta-edge.toml`.

use std::{net::IpAddr, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{MediumRules, Secret, secret::SecretError, source::Source};
use crate::{
    limits,
    text::{self, quoted},
};

/// The default time allowed for a decision: the media's limit of 60 ms, less 43 ms of network time between regions,
/// less a margin.
pub(super) const DEADLINE: Duration = Duration::from_millis(15);

/// The checked settings of one endpoint, at which a medium sends its requests in one protocol.
#[derive(Clone, Debug)]
pub struct Channel {
    pub name: String,
    pub rules: &'static MediumRules,
    pub enabled: bool,
    pub deadline: Duration,
    /// How long the medium caches every answer, whatever the reply says.
    pub min_cache_time: Duration,
    /// The longest cache time to send with a reply that has no bid.
    pub no_bid_cache_time: Option<Duration>,
    /// The longest cache time to send with a bid.
    pub bid_cache_time: Option<Duration>,
    /// True if replies repeat the request's id.
    pub echo_id: bool,
    /// The networks that may call this channel, or `None` if any may.
    pub allow: Option<Vec<IpNet>>,
    pub signing_keys: Vec<Secret>,
    pub are_keys_base64: bool,
}

/// A `[channels.NAME]` table before it is checked.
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

/// A channel's `signature` table before it is checked.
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

    /// Reads and decodes the keys that requests may be signed with. Returns none if the channel requires no signature.
    pub fn read_signing_keys(&self) -> Result<Vec<Vec<u8>>, SigningKeyError> {
        let read = |key: &Secret| {
            let text = key.read().map_err(|cause| SigningKeyError::Unreadable { channel: self.name.clone(), cause })?;
            if !self.are_keys_base64 {
                return Ok(text.into());
            }
            BASE64_STANDARD.decode(text).map_err(|_| SigningKeyError::NotBase64 { channel: self.name.clone() })
        };
        self.signing_keys.iter().map(read).collect()
    }
}

/// Why a channel's signing key cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SigningKeyError {
    #[error("cannot use the signature's key of channel `{channel}`: {cause}")]
    Unreadable { channel: String, cause: SecretError },
    #[error("cannot use the signature's key of channel `{channel}`: it is not base64")]
    NotBase64 { channel: String },
}

/// Parses an `allow` list of addresses and networks.
fn allowed_networks(source: &mut Source, configured: &Spanned<Vec<Spanned<String>>>) -> Vec<IpNet> {
    if configured.get_ref().is_empty() {
        source.error(configured, "allow is empty, so nobody could call; leave it out to allow all");
    }
    let range = |configured: &Spanned<String>| {
        let text = configured.get_ref().trim();
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
        let fault = format!("{} is not an address or a network such as \"203.0.113.0/24\"", quoted(text));
        source.accept(configured, range.filter(|range| *range == range.trunc()).ok_or(fault))
    };
    configured.get_ref().iter().filter_map(range).collect()
}

/// Checks a channel's table and records its problems in `source`. Returns `None` if the protocol is unknown.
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
        [&file.min_cache_time, &file.no_bid_cache_time, &file.bid_cache_time].map(|configured| match configured {
            Some(configured) if rules.max_cache_time.is_zero() => {
                source.accept(configured, Err(format!("{protocol} has no cache time")))
            }
            _ => source.duration(configured, Duration::ZERO, rules.max_cache_time),
        });
    let min_cache_time = min_cache_time.unwrap_or(rules.min_cache_time);

    if let Some(configured) = file.min_cache_time.as_ref().filter(|_| min_cache_time < rules.min_cache_time) {
        let least = humantime::format_duration(rules.min_cache_time);
        source.warn(configured, format!("{protocol} caches every answer for at least {least}, so that is used"));
    }
    let min_cache_time = min_cache_time.max(rules.min_cache_time);
    for (configured, time) in [(&file.no_bid_cache_time, no_bid_cache_time), (&file.bid_cache_time, bid_cache_time)] {
        if let Some(configured) = configured.as_ref().filter(|_| time.is_some_and(|time| time <= min_cache_time)) {
            source.warn(configured, "this is no longer than min_cache_time, so it is never sent");
        }
    }
    let echo_disabled = file.echo_id.as_ref().filter(|echo| !echo.get_ref());
    if let Some(configured) = echo_disabled.filter(|_| !rules.id_echo_is_optional) {
        source.warn(configured, format!("{protocol} needs the request's id, so it is sent anyway"));
    }
    let signature = file.signature.as_ref().map(Spanned::get_ref);
    match &file.signature {
        Some(configured) if !rules.can_sign => {
            source.error(configured, format!("{protocol} does not sign its requests"))
        }
        Some(configured) if configured.get_ref().key.is_none() => source.error(configured, "missing key `key`"),
        _ => {}
    }
    Some(Channel {
        allow: file.allow.as_ref().map(|configured| allowed_networks(source, configured)),
        signing_keys: signature.map(|it| Secret::check_all(source, "key", &it.key, folder)).unwrap_or_default(),
        are_keys_base64: signature.is_some_and(|signature| signature.base64),
        name: name.get_ref().clone(),
        rules,
        enabled: file.enabled.unwrap_or(true),
        deadline,
        min_cache_time,
        no_bid_cache_time,
        bid_cache_time,
        echo_id: echo_disabled.is_none() || !rules.id_echo_is_optional,
    })
}
