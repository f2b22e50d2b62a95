//! What on this host and its Redis would hurt under a medium's load. Each half reads facts, and judges them apart
//! from any I/O.

mod linux;
mod redis;

use std::fmt;

use crate::{config::Settings, store::redis::RedisClient};

#[derive(Debug, PartialEq)]
pub enum Finding {
    Harm { place: String, harm: String, remedy: String },
    Unchecked { place: String, why: String },
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Harm { place, harm, remedy } => write!(f, "warning: {place}: {harm}. {remedy}"),
            Self::Unchecked { place, why } => write!(f, "note: {place}: settings not checked: {why}"),
        }
    }
}

/// Changes nothing, and cannot fail.
pub fn examine(settings: &Settings) -> Vec<Finding> {
    let media = settings.channels.iter().filter(|channel| channel.enabled).count();
    let load = linux::Load { media: media as u64, workers: settings.workers as u64 };
    let mut findings = linux::judge(&linux::Facts::read(), load);
    if settings.store.redis.is_some() {
        let client = RedisClient::start(settings).map_err(|error| format!("{error:#}"));
        match client.and_then(|client| client.cluster.inspect(&redis::names())) {
            Ok(primaries) => findings.extend(redis::judge(&primaries)),
            Err(why) => findings.push(Finding::Unchecked { place: "Redis".into(), why }),
        }
    }
    findings
}
