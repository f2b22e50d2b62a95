//! A channel with its medium's rules, which a built-in protocol states or a contract implies.
//!
//! Contracts are read apart from the settings, so that a bad one never keeps a command from reaching the server, and so
//! that a reload can read them again.

use std::{ops::Deref, sync::Arc};

use super::{ChannelSettings, Contract, MediumRules, Problem, Problems, Protocol, TagField};
use crate::text::{self, UnknownWord};

/// A channel's settings, and what its medium accepts.
#[derive(Clone)]
pub struct Channel {
    settings: ChannelSettings,
    pub rules: Arc<MediumRules>,
    /// The contract, if the protocol is `custom`.
    pub contract: Option<Arc<Contract>>,
}

impl Deref for Channel {
    type Target = ChannelSettings;

    fn deref(&self) -> &ChannelSettings {
        &self.settings
    }
}

impl Channel {
    /// Reads the channel's contract, if it has one, and checks that it fits the settings.
    pub fn read(settings: &ChannelSettings) -> Result<Self, Problems> {
        let mut settings = settings.clone();
        let path = match &settings.protocol {
            Protocol::Custom(path) => path,
            Protocol::BuiltIn(rules) => {
                let mut rules = MediumRules::clone(rules);
                if settings.bytedance.tag_field == Some(TagField::CusVid) {
                    rules.highest_tag = TagField::HIGHEST_CUS_VID;
                }
                return Ok(Self { settings, rules: rules.into(), contract: None });
            }
        };
        let mut contract = Contract::read(path)?;
        let rules = Arc::new(contract.rules.clone());
        let name = &settings.name;
        let problem = |message: String| Problem::of_file(path, message);
        match (settings.signing_keys.is_empty(), rules.can_sign) {
            (false, false) => {
                Err(problem(format!("channel `{name}` has a signature's key, and this has no [signature]")))?
            }
            (true, true) => contract.warnings.push(problem(format!(
                "channel `{name}` has no key, so signatures are not checked; give it signature = {{ key = … }}"
            ))),
            _ => {}
        }
        let most = humantime::format_duration(rules.max_cache_time);
        match settings.no_bid_cache_time.max(settings.bid_cache_time) {
            Some(_) if rules.max_cache_time.is_zero() => {
                Err(problem(format!("channel `{name}` sets a cache time, and this reply has no `$cache_time`")))?;
            }
            Some(time) if time > rules.max_cache_time => {
                Err(problem(format!(
                    "channel `{name}` sets a cache time above this medium's max_cache_time of {most}"
                )))?;
            }
            _ => {}
        }
        settings.min_cache_time = settings.min_cache_time.max(rules.min_cache_time);
        Ok(Self { settings, rules, contract: Some(contract.into()) })
    }

    /// Returns the index of the named channel.
    pub fn position(channels: &[Self], name: &str) -> Result<usize, UnknownWord> {
        let names = || channels.iter().map(|channel| channel.name.as_str());
        names().position(|known| known == name).ok_or_else(|| text::unknown("channel", name, names()))
    }
}
