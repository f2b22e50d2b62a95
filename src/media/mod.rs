//! One adapter for each medium: its wire format to a query, and a verdict to its wire format.

mod bytedance;
mod caid_list;
mod caller;
mod huawei;
mod json;
mod macros;
mod protobuf;
mod request_ids;
mod sync;
mod tencent;
mod tracking;

pub use caller::*;
pub use macros::Macros;
pub use sync::SyncCall;
pub use tracking::TrackingCall;

use crate::{
    config::MediumRules,
    decide::{Query, Verdict},
    device::Ids,
};

const ADAPTERS: [&dyn Adapter; 4] = [&tencent::Tencent, &bytedance::ByteDance, &huawei::Huawei, &json::Json];

pub trait Adapter: Caller + Sync {
    fn rules(&self) -> &'static MediumRules;

    fn macros(&self) -> &'static Macros;

    /// `None` if the body is not a request of this medium.
    fn decode(&self, body: &[u8]) -> Option<Query> {
        self.decode_with(body, Ids::default())
    }

    /// The request's ids are added to these.
    fn decode_with(&self, body: &[u8], ids: Ids) -> Option<Query>;

    /// Whether the `Authorization` header is this key's signature of the body.
    fn is_signed(&self, _body: &[u8], _authorization: &[u8], _key: &[u8]) -> bool {
        false
    }

    /// A default query and verdict must give the medium's no-bid.
    fn encode(&self, query: &Query, verdict: &Verdict, echo_id: bool, out: &mut Vec<u8>);

    /// The answer to a body that does not decode: a no-bid, with the reason if the protocol has a place for one.
    fn refuse(&self, _body: &[u8], out: &mut Vec<u8>) {
        self.encode(&Query::default(), &Verdict::default(), false, out);
    }
}

pub fn protocols() -> Vec<&'static MediumRules> {
    ADAPTERS.iter().map(|adapter| adapter.rules()).collect()
}

pub fn adapter_named(protocol: &str) -> Option<&'static dyn Adapter> {
    ADAPTERS.into_iter().find(|adapter| adapter.rules().protocol == protocol)
}

pub fn adapter(rules: &MediumRules) -> &'static dyn Adapter {
    adapter_named(rules.protocol).expect("terms come from an adapter")
}

#[cfg(test)]
pub mod tests;
