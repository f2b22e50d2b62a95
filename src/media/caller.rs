//! The medium's side of the exchange, for the commands that play it.

use std::net::IpAddr;

use crate::{
    config::MediaId,
    device::{IdType, Os},
};

pub trait Caller {
    /// Whether a request lists the strategies that it asks about.
    fn names_strategies(&self) -> bool;

    fn takes_hashed_ids(&self) -> bool {
        true
    }

    fn write_request(&self, call: &Call) -> Result<Vec<u8>, String>;

    /// The `Authorization` header, for a medium that signs.
    fn sign(&self, _body: &[u8], _key: &[u8]) -> Option<String> {
        None
    }

    /// Under the medium's own field names. Fields that we have no name for are left out.
    fn read_request(&self, body: &[u8]) -> anyhow::Result<serde_json::Value> {
        Ok(serde_json::from_slice(body)?)
    }

    fn read_reply(&self, body: &[u8], asked: &[MediaId]) -> anyhow::Result<Reply>;

    /// Judges the reply to a first-stage request as the medium would, and says whether it bids.
    ///
    /// `asked` holds no id twice. A load test calls this for every reply, so it allocates only to decode.
    fn check_reply(&self, body: &[u8], request_id: &[u8], asked: &[MediaId]) -> Result<bool, Fault>;
}

/// What is wrong with a reply. A fixed text, so that equal faults can be counted together.
pub type Fault = &'static str;

pub(super) const UNDECODABLE: Fault = "the body does not decode";
pub(super) const WRONG_ID: Fault = "the request's id is not echoed";

pub(super) fn require(rule_holds: bool, fault: Fault) -> Result<(), Fault> {
    if rule_holds { Ok(()) } else { Err(fault) }
}

#[derive(Debug, Default)]
pub struct Call {
    pub request_id: String,
    pub unix_ms: i64,
    pub ids: Vec<(IdType, String)>,
    pub os: Os,
    pub ip: Option<IpAddr>,
    /// For a medium that names the strategies it asks about.
    pub strategies: Vec<MediaId>,
    /// The medium's own that the request is in.
    pub experiments: Vec<u32>,
    pub is_test: bool,
    pub is_ping: bool,
}

#[derive(Debug)]
pub struct Reply {
    /// The strategies that bid.
    pub bids: Vec<MediaId>,
    /// The whole message, under the medium's own field names.
    pub fields: serde_json::Value,
}

/// For the protobuf fields that hold text, and are declared as bytes so that bad UTF-8 in them refuses no request.
pub(super) fn as_text<S: serde::Serializer>(
    bytes: &(impl Clone + Into<Option<Vec<u8>>>),
    to: S,
) -> Result<S::Ok, S::Error> {
    let text = bytes.clone().into().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    serde::Serialize::serialize(&text, to)
}

/// A message's fields as JSON, without those that it does not carry.
pub(super) fn fields(message: &impl serde::Serialize) -> serde_json::Value {
    fn prune(value: &mut serde_json::Value) {
        if let Some(object) = value.as_object_mut() {
            object.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty()));
            object.values_mut().for_each(prune);
        }
        value.as_array_mut().into_iter().flatten().for_each(prune);
    }
    // By way of text, so that a 32-bit 1.2 stays 1.2 and does not widen to 1.2000000476837158.
    let mut value = serde_json::to_string(message).and_then(|text| serde_json::from_str(&text)).unwrap_or_default();
    prune(&mut value);
    value
}
