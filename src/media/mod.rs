//! One adapter for each medium: its wire format to a query, and a verdict to its wire format.

mod bytedance;
mod caller;
mod protobuf;
mod tencent;
mod tracking;

pub use caller::*;
pub use tracking::{Macros, TrackingCall};

use crate::{
    config::Terms,
    decide::{Query, Verdict},
};

const ADAPTERS: [&dyn Adapter; 2] = [&tencent::Tencent, &bytedance::ByteDance];

pub trait Adapter: Caller + Sync {
    fn terms(&self) -> &'static Terms;

    fn macros(&self) -> &'static Macros;

    /// `None` if the body is not a request of this medium.
    fn decode(&self, body: &[u8]) -> Option<Query>;

    /// A default query and verdict must give the medium's no-bid: that is the answer to a bad body.
    fn encode(&self, query: &Query, verdict: &Verdict, echo_id: bool, out: &mut Vec<u8>);
}

pub fn protocols() -> Vec<&'static Terms> {
    ADAPTERS.iter().map(|adapter| adapter.terms()).collect()
}

pub fn adapter(terms: &Terms) -> &'static dyn Adapter {
    let found = ADAPTERS.into_iter().find(|adapter| adapter.terms().protocol == terms.protocol);
    found.expect("terms come from an adapter")
}

#[cfg(test)]
pub mod tests;
