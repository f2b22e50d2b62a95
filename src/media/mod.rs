//! One adapter for each medium: its wire format to a query, and a verdict to its wire format.

mod bytedance;
mod caller;
mod tencent;

pub use caller::*;

use crate::{
    config::Terms,
    decide::{Query, Verdict},
};

const ADAPTERS: [&dyn Adapter; 2] = [&tencent::Tencent, &bytedance::ByteDance];

pub trait Adapter: Caller + Sync {
    fn terms(&self) -> &'static Terms;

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
mod tests {
    use super::*;
    use crate::{
        config::MediaId,
        device::{IdKind, IdType},
    };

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
