//! A tenant's vendor links on one channel, as tracking calls find them.

use std::collections::BTreeMap;

use crate::{
    config::{EventKind, ForwardLink, ForwardLinks, Policy},
    device::Digest,
    text,
};

pub struct Forwarding {
    pub tenant: &'static str,
    /// The tenant's tracking keys, hashed. A call for an ad that does not use RTA has only its key to say whose it is.
    keys: Vec<Digest>,
    usual: ForwardLinks,
    /// The links of the strategies that have their own, by the medium's id for each.
    by_strategy: BTreeMap<String, ForwardLinks>,
}

impl Forwarding {
    /// Returns `None` if the tenant forwards nothing on the channel.
    pub(super) fn new(policy: &Policy, channel: usize) -> Option<Self> {
        let own = policy.strategies.iter().filter_map(|strategy| {
            let id = strategy.ids.iter().find(|id| id.channel == channel)?;
            Some((id.id.to_string(), strategy.forward.get(&channel)?.clone()))
        });
        let by_strategy = BTreeMap::from_iter(own);
        let usual = policy.forward.get(&channel);
        (usual.is_some() || !by_strategy.is_empty()).then(|| Self {
            tenant: text::intern(&policy.tenant),
            keys: policy.track_keys.iter().map(Digest::of).collect(),
            usual: usual.cloned().unwrap_or_default(),
            by_strategy,
        })
    }

    pub fn accepts(&self, key: &str) -> bool {
        self.keys.contains(&Digest::of(key))
    }

    pub fn link(&self, strategy_id: Option<&str>, kind: EventKind) -> Option<&ForwardLink> {
        let own = strategy_id.and_then(|id| self.by_strategy.get(id)?[kind as usize].as_ref());
        own.or(self.usual[kind as usize].as_ref())
    }
}
