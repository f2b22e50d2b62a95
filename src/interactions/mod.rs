//! The interaction log: one line of JSON for each sampled request. docs/formats.md describes it.

mod log_file;
mod reader;

use std::collections::BTreeMap;

use base64::prelude::*;
use jiff::Timestamp;
pub use reader::{Reader, files_of};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    config::Price,
    decide::{DeviceStatus, NoBidReason, Outcome, Pause, PolicyRevision},
};

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Interaction {
    /// Of the line's format.
    pub version: u32,
    pub time: Timestamp,
    pub node: String,
    pub channel: String,
    pub protocol: String,
    pub request_id: String,
    pub outcome: Outcome,
    /// In the kernel's queues and for the store.
    pub waited_us: u64,
    /// Why it was decided without the store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: Option<String>,
    /// By tenant.
    pub policies: BTreeMap<String, PolicyRevision>,
    /// Of those tenants and their strategies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_channel_paused: bool,
    #[serde(rename = "standing", default, skip_serializing_if = "is_default")]
    pub device_status: DeviceStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bids: Vec<LoggedBid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stopped: Vec<Stopped>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<LoggedFact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<LoggedCount>,
    #[serde(rename = "steers", default, skip_serializing_if = "Vec::is_empty")]
    pub pacing_states: Vec<LoggedPacing>,
    pub request: Body,
    pub reply: Body,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedBid {
    pub tenant: String,
    pub strategy: String,
    pub price: Price,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stopped {
    pub tenant: String,
    pub strategy: String,
    pub by: NoBidReason,
}

/// Of a live or a remote audience.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedFact {
    pub tenant: String,
    pub audience: String,
    pub is_member: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedCount {
    pub tenant: String,
    pub cap: String,
    /// In hex, since many readers of JSON lose the low bits of a number this large.
    pub id: String,
    pub value: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_be_more: bool,
    pub is_added_to: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedPacing {
    pub tenant: String,
    pub strategy: String,
    pub pace: f32,
    pub share: f32,
    pub boost: f32,
}

/// As it was on the wire. In JSON it is Base64.
#[derive(Debug, PartialEq)]
pub struct Body(pub Vec<u8>);

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map(Self).map_err(D::Error::custom)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
