//! All tenants' policies, compiled by channel against one serving table.
//!
//! Most strategies need the device to be in some audience. Each is listed under those audiences' bits, so a
//! request looks only at the strategies that its row could satisfy.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Count, Member, Strategy, Tracked, Windows, audience_id, facts::StoredAudience};
use crate::{
    audience::Table,
    config::{Cap, Channel, Counted, MediaId, Period, Policy, Scope},
    text,
};

pub struct Plan {
    pub table: Arc<Table>,
    /// In the order of the settings' channels.
    pub channels: Vec<ChannelPlan>,
}

pub struct ChannelPlan {
    pub channel: Channel,
    pub strategies: Vec<Strategy>,
    /// By the medium's id as text. Disabled strategies are here too, since their ads may still be showing.
    pub tracked: BTreeMap<String, Arc<Tracked>>,
    /// Sorted by tenant and period.
    pub(super) caps: Vec<ChannelCap>,
    /// Live and remote audiences. The live ones of a tenant are next to each other.
    pub(super) stored: Vec<StoredAudience>,
    /// For each bit of a row, the strategies that it may bring into play.
    pub(super) triggered: Vec<Vec<u32>>,
    /// A bit for each strategy that can match a device in no audience.
    pub(super) untriggered: Vec<u64>,
    pub(super) second_stage_prices: HashMap<MediaId, (usize, u32)>,
    /// False while some tenant has no policy in force: its strategies may arrive at any moment.
    pub(super) complete: bool,
}

pub(super) struct ChannelCap {
    tenant: &'static str,
    id: u64,
    per: Period,
    limit: u32,
    counted: Counted,
}

impl ChannelCap {
    pub fn new(tenant: &'static str, cap: &Cap, channel: &str) -> Self {
        Self { tenant, id: count_id(tenant, cap, channel), per: cap.per, limit: cap.limit, counted: cap.counted }
    }

    /// As a bid claims it.
    pub fn count(&self, windows: &Windows) -> Count {
        let Self { tenant, id, per, limit, counted } = *self;
        Count { tenant, id, per, window: windows.of(per), limit, is_only_checked: counted != Counted::Bid }
    }
}

impl Plan {
    /// The table must hold every imported audience that the policies use.
    pub fn new(channels: &[Channel], policies: &[&Policy], table: Arc<Table>, complete: bool) -> Self {
        let compile = |(number, channel): (usize, &Channel)| {
            let mut plan = ChannelPlan {
                channel: channel.clone(),
                strategies: Vec::new(),
                tracked: policies.iter().flat_map(|policy| Tracked::all(policy, number, &channel.name)).collect(),
                caps: Vec::new(),
                stored: Vec::new(),
                triggered: vec![Vec::new(); table.bits()],
                untriggered: Vec::new(),
                second_stage_prices: HashMap::new(),
                complete,
            };
            policies.iter().for_each(|policy| plan.add_tenant(policy, number, &table));
            plan
        };
        let channels = channels.iter().enumerate().map(compile).collect();
        Self { table, channels }
    }
}

impl ChannelPlan {
    fn add_tenant(&mut self, policy: &Policy, channel: usize, table: &Table) {
        let tenant = text::intern(&policy.tenant);
        let mut by_period: Vec<(usize, &Cap)> = policy.caps.iter().enumerate().collect();
        by_period.sort_by_key(|(_, cap)| cap.per);
        let mut places = vec![0; policy.caps.len()];
        for (written_place, cap) in by_period {
            places[written_place] = self.caps.len() as u32;
            self.caps.push(ChannelCap::new(tenant, cap, &self.channel.name));
        }
        let mut stored = HashMap::new();
        for (name, is_live) in
            policy.live.keys().map(|name| (name, true)).chain(policy.remote.iter().map(|name| (name, false)))
        {
            stored.insert(name, Member::Stored(self.stored.len() as u32));
            self.stored.push(StoredAudience { tenant, id: audience_id(tenant, name), is_live });
        }
        let column = |name: &String| table.column(tenant, name);
        let member = |name: &String| column(name).map_or_else(|| stored[name], |(bit, _)| Member::Bit(bit));

        for written in policy.strategies.iter().filter(|strategy| strategy.enabled) {
            let Some(registration) = written.ids.iter().find(|id| id.channel == channel) else { continue };
            let place = self.strategies.len();
            self.untriggered.resize(place / 64 + 1, 0);
            match written
                .audience
                .as_ref()
                .and_then(|audience| audience.expression.triggers(&|name| Some(column(name)?.1)))
            {
                Some(names) => {
                    names
                        .into_iter()
                        .filter_map(column)
                        .for_each(|(bit, _)| self.triggered[bit as usize].push(place as u32));
                }
                None => self.untriggered[place / 64] |= 1 << (place % 64),
            }
            if let Some(fen) = written.second_stage_cpc_fen {
                self.second_stage_prices.insert(registration.id.clone(), (place, fen));
            }
            let caps = written.caps.iter().map(|&cap| places[cap]).collect();
            self.strategies.push(Strategy::new(
                tenant,
                written,
                registration.id.clone(),
                caps,
                self.channel.terms,
                &member,
            ));
        }
    }
}

/// Stored counts are filed under this, so it can never change. No part can contain a line break.
fn count_id(tenant: &str, cap: &Cap, channel: &str) -> u64 {
    let scope = if cap.scope == Scope::All { "" } else { channel };
    xxh3_64([tenant, &cap.name, cap.counted.name(), cap.per.name(), scope].join("\n").as_bytes())
}
