//! All tenants' policies, compiled by channel against one serving table.
//!
//! Most strategies need the device to be in some audience. Each is listed under those audiences' bits, so a
//! request looks only at the strategies that its row could satisfy.

use std::sync::Arc;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Query;
use crate::{
    audience::{Expression, Row, Table},
    config::{self, Cap, Channel, Condition, Fallback, MediaId, Period, Policy, Price, Scope},
};

pub struct Plan {
    pub table: Arc<Table>,
    /// In the order of the settings' channels.
    pub channels: Vec<ChannelPlan>,
}

pub struct ChannelPlan {
    pub channel: Channel,
    pub strategies: Vec<Strategy>,
    /// Sorted by tenant and period.
    pub(super) caps: Vec<ChannelCap>,
    /// For each bit of a row, the strategies that it may bring into play.
    pub(super) triggered: Vec<Vec<u32>>,
    /// A bit for each strategy that can match a device in no audience.
    pub(super) untriggered: Vec<u64>,
    pub(super) second_stage_prices: HashMap<MediaId, (usize, u32)>,
    /// False while some tenant has no policy in force: its strategies may arrive at any moment.
    pub(super) complete: bool,
}

pub(super) struct ChannelCap {
    pub tenant: Arc<str>,
    pub id: u64,
    pub per: Period,
    pub limit: u32,
}

pub struct Strategy {
    pub tenant: Arc<str>,
    pub name: String,
    pub id: MediaId,
    audience: Option<Expression<u32>>,
    /// A bit for each `Os`.
    systems: u8,
    anonymous: bool,
    pub(super) fallback: Fallback,
    /// Places in the channel's caps.
    pub(super) caps: Vec<u32>,
    tiers: Vec<Expression<u32>>,
    /// One for each tier, then the strategy's own.
    pub(super) prices: Vec<Price>,
}

/// Why memory alone rules a strategy out.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    NoUsableId,
    OtherOs,
    NotInAudience,
}

impl Strategy {
    /// The first tier that matches, or the number of tiers.
    pub fn screen(&self, query: &Query, row: &Row) -> Result<usize, Refusal> {
        let holds = |expression: &Expression<u32>| expression.holds(&|&bit| row.has(bit));
        if !self.anonymous && query.ids.all().is_empty() {
            Err(Refusal::NoUsableId)
        } else if self.systems >> query.os as u8 & 1 == 0 {
            Err(Refusal::OtherOs)
        } else if !self.audience.as_ref().is_none_or(holds) {
            Err(Refusal::NotInAudience)
        } else {
            Ok(self.tiers.iter().position(holds).unwrap_or(self.tiers.len()))
        }
    }
}

impl Plan {
    /// The table must hold every audience that the policies use.
    pub fn new(channels: &[Channel], policies: &[&Policy], table: Arc<Table>, complete: bool) -> Self {
        let compile = |(number, channel): (usize, &Channel)| {
            let mut plan = ChannelPlan {
                channel: channel.clone(),
                strategies: Vec::new(),
                caps: Vec::new(),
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
        let tenant: Arc<str> = policy.tenant.as_str().into();
        let mut by_period: Vec<(usize, &Cap)> = policy.caps.iter().enumerate().collect();
        by_period.sort_by_key(|(_, cap)| cap.per);
        let mut places = vec![0; policy.caps.len()];
        for (written_place, cap) in by_period {
            places[written_place] = self.caps.len() as u32;
            let id = count_id(&tenant, cap, &self.channel.name);
            self.caps.push(ChannelCap { tenant: tenant.clone(), id, per: cap.per, limit: cap.limit });
        }
        for strategy in policy.strategies.iter().filter(|strategy| strategy.enabled) {
            if let Some(registration) = strategy.ids.iter().find(|registration| registration.channel == channel) {
                let caps = strategy.caps.iter().map(|&cap| places[cap]).collect();
                self.add_strategy(&tenant, strategy, &registration.id, caps, table);
            }
        }
    }

    fn add_strategy(
        &mut self,
        tenant: &Arc<str>,
        written: &config::Strategy,
        id: &MediaId,
        caps: Vec<u32>,
        table: &Table,
    ) {
        let column = |name: &String| table.column(tenant, name).expect("the table holds every audience in use");
        let compile = |condition: &Condition| condition.expression.map(&|name| column(name).0);
        let place = self.strategies.len();
        self.untriggered.resize(place / 64 + 1, 0);
        match written.audience.as_ref().and_then(|audience| audience.expression.triggers(&|name| column(name).1)) {
            Some(names) => names.iter().for_each(|name| self.triggered[column(name).0 as usize].push(place as u32)),
            None => self.untriggered[place / 64] |= 1 << (place % 64),
        }
        if let Some(fen) = written.second_stage_cpc_fen {
            self.second_stage_prices.insert(id.clone(), (place, fen));
        }
        self.strategies.push(Strategy {
            tenant: tenant.clone(),
            name: written.name.clone(),
            id: id.clone(),
            audience: written.audience.as_ref().map(compile),
            systems: written.os.as_ref().map_or(u8::MAX, |all| all.iter().fold(0, |bits, &os| bits | 1 << os as u8)),
            anonymous: written.anonymous,
            fallback: written.fallback,
            caps,
            tiers: written.tiers.iter().map(|(condition, _)| compile(condition)).collect(),
            prices: written.tiers.iter().map(|(_, price)| *price).chain([written.price]).collect(),
        });
    }
}

/// Stored counts are filed under this, so it can never change. No part can contain a line break.
fn count_id(tenant: &str, cap: &Cap, channel: &str) -> u64 {
    let scope = if cap.scope == Scope::All { "" } else { channel };
    xxh3_64([tenant, &cap.name, "bid", cap.per.name(), scope].join("\n").as_bytes())
}
