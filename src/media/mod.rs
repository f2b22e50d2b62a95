//! One adapter for each medium: its wire format to a query, and a verdict to its wire format.

mod bytedance;
mod tencent;

use crate::{
    config::{MediaId, Terms},
    decide::{Query, Verdict},
    device::{IdType, Os},
};

const ADAPTERS: [&dyn Adapter; 2] = [&tencent::Tencent, &bytedance::ByteDance];

pub trait Adapter: Caller + Sync {
    fn terms(&self) -> &'static Terms;

    /// `None` if the body is not a request of this medium.
    fn decode(&self, body: &[u8]) -> Option<Query>;

    /// A default query and verdict must give the medium's no-bid: that is the answer to a bad body.
    fn encode(&self, query: &Query, verdict: &Verdict, echo_id: bool, out: &mut Vec<u8>);
}

/// The medium's side of the exchange, for the commands that play it.
pub trait Caller {
    fn write_request(&self, call: &Call) -> Result<Vec<u8>, String>;

    fn read_reply(&self, body: &[u8]) -> Result<Reply, prost::DecodeError>;
}

#[derive(Debug, Default)]
pub struct Call {
    pub request_id: String,
    pub ids: Vec<(IdType, String)>,
    pub os: Os,
    /// For a medium that names the strategies it asks about.
    pub strategies: Vec<MediaId>,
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

pub fn protocols() -> Vec<&'static Terms> {
    ADAPTERS.iter().map(|adapter| adapter.terms()).collect()
}

pub fn adapter(terms: &Terms) -> &'static dyn Adapter {
    let found = ADAPTERS.into_iter().find(|adapter| adapter.terms().protocol == terms.protocol);
    found.expect("terms come from an adapter")
}

/// A reply's fields as JSON, without those that it does not carry.
fn fields(message: &impl serde::Serialize) -> serde_json::Value {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::IdKind;

    #[test]
    fn no_mangled_request_panics_or_draws_a_bid_from_an_empty_verdict() {
        for adapter in ADAPTERS {
            let ids = vec![(IdType::Raw(IdKind::Oaid), "a".into()), (IdType::Raw(IdKind::Caid), "b".into())];
            let call = Call { ids, strategies: vec![MediaId::Number(7)], request_id: "r".into(), ..Call::default() };
            let good = adapter.write_request(&call).unwrap();
            let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
            for _ in 0..20_000 {
                let mut body = good[..random.usize(good.len() / 2..=good.len())].to_vec();
                for _ in 0..random.u8(0..3) {
                    let at = random.usize(..body.len());
                    body[at] = random.u8(..);
                }
                let query = adapter.decode(&body).inspect(|_| decoded += 1).unwrap_or_default();
                let mut reply = Vec::new();
                adapter.encode(&query, &Verdict::default(), true, &mut reply);
                assert!(!reply.is_empty() && adapter.read_reply(&reply).unwrap().bids.is_empty(), "{body:?}");
            }
            assert!(decoded > 100);
        }
    }
}
