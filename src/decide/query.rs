//! What every medium's request is turned into, and what every reply is made from.

use std::net::IpAddr;

use smallvec::SmallVec;

use crate::{
    config::{MediaId, Price},
    device::{Ids, Os},
};

#[derive(Debug, Default, PartialEq)]
pub struct Query {
    /// The medium's id for the request.
    pub id: SmallVec<[u8; 64]>,
    pub kind: Kind,
    pub ids: Ids,
    pub os: Os,
    /// The keys of the strategies that the medium asks about. `None` asks about all of the channel's.
    pub asked: Option<AskedIds>,
    /// Where the medium asks about each on behalf of something of its own, that thing's id.
    pub asked_for: Vec<i64>,
    /// As the medium wrote it. Most policies never need it parsed.
    pub ip: SmallVec<[u8; 48]>,
    /// The medium's own that the request is in.
    pub experiments: Experiments,
}

impl Query {
    /// What is too long to be an address is left out.
    pub fn keep_ip(text: &[u8]) -> SmallVec<[u8; 48]> {
        SmallVec::from_slice(if text.len() <= 48 { text } else { &[] })
    }

    /// Whether it asks for bids on a device.
    pub fn is_first_stage(&self) -> bool {
        matches!(self.kind, Kind::Normal | Kind::Test)
    }

    pub fn address(&self) -> Option<IpAddr> {
        str::from_utf8(&self.ip).ok()?.trim().parse().ok()
    }
}

pub type Experiments = SmallVec<[u32; 4]>;

pub type AskedIds = SmallVec<[i64; 16]>;

#[derive(Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Normal,
    /// Decided as usual, and counted against no cap.
    Test,
    Ping,
    SecondStage(Vec<Ad>),
}

#[derive(Debug, PartialEq)]
pub struct Ad {
    pub id: u64,
    pub strategy: MediaId,
}

/// The default is a no-bid that is not to be cached.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict<'a> {
    pub bids: SmallVec<[Bid<'a>; 8]>,
    pub cache_time_s: Option<u32>,
    /// For a second-stage request, the CPC price in fen of each of its ads that we price.
    pub ad_prices: Vec<Option<u32>>,
}

#[derive(Debug, PartialEq)]
pub struct Bid<'a> {
    /// The strategy's place in the channel's plan.
    pub strategy: usize,
    pub id: &'a MediaId,
    pub price: Price,
    /// As its model predicts, if it has one.
    pub rate: Option<f32>,
    /// Rate × price, by which bids are ranked.
    pub value: f32,
    /// The place and the tag of its experiment's arm.
    pub arm: Option<(u8, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Bid,
    NoBid,
    Ping,
    Invalid,
}

impl Outcome {
    pub const NAMES: [&str; 4] = ["bid", "no_bid", "ping", "invalid"];

    pub fn of(query: &Query, verdict: &Verdict) -> Self {
        match query.kind {
            Kind::Ping => Self::Ping,
            _ if verdict.bids.is_empty() && verdict.ad_prices.iter().all(Option::is_none) => Self::NoBid,
            _ => Self::Bid,
        }
    }
}
