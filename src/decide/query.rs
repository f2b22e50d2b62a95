//! What every medium's request is turned into, and what every reply is made from.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::{Echoed, Recommended};
use crate::{
    config::{MediaId, Price},
    device::{Ids, Os},
};

/// A request, in the form that is common to all media.
#[derive(Debug, Default, PartialEq)]
pub struct Query {
    /// The medium's id for the request.
    pub id: SmallVec<[u8; 64]>,
    pub kind: Kind,
    pub ids: Ids,
    pub os: Os,
    /// The keys of the strategies that the medium asks about. `None` asks about all of the channel's.
    pub asked: Option<AskedIds>,
    /// The other parts of the request that the reply repeats, such as the ids of Huawei's tasks.
    pub echoed: Echoed,
    /// The IP address as the medium wrote it. Most policies never need it parsed.
    pub ip: SmallVec<[u8; 48]>,
    /// The ids of the medium's own experiments that the request is in.
    pub experiments: Experiments,
}

impl Query {
    /// Copies the text of an address for the `ip` field. Text that is too long to be an address gives an empty value.
    pub fn keep_ip(text: &[u8]) -> SmallVec<[u8; 48]> {
        SmallVec::from_slice(if text.len() <= 48 { text } else { &[] })
    }

    /// Returns true if the request asks for bids on a device, and so is neither a ping nor a request for ad prices.
    pub fn is_first_stage(&self) -> bool {
        matches!(self.kind, Kind::Normal | Kind::Test)
    }

    pub fn address(&self) -> Option<IpAddr> {
        str::from_utf8(&self.ip).ok()?.trim().parse().ok()
    }
}

pub type Experiments = SmallVec<[u32; 4]>;

pub type AskedIds = SmallVec<[i64; 16]>;

/// What a request asks for.
#[derive(Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Normal,
    /// Decided as usual, and counted against no cap.
    Test,
    Ping,
    /// Asks only for the prices of these ads.
    SecondStage(Vec<Ad>),
}

/// An ad that a second-stage request asks us to price.
#[derive(Debug, PartialEq)]
pub struct Ad {
    pub id: u64,
    pub strategy: MediaId,
    pub creatives: Vec<u64>,
    /// The ad's products, each as the id of its library and its own id.
    pub products: Vec<(u64, String)>,
}

/// The price of a click on one ad of a second-stage request, in fen.
#[derive(Clone, Debug, PartialEq)]
pub struct AdPrice {
    pub cpc_fen: u32,
    /// For each of the ad's creatives, its own price if it has one.
    pub creatives: Vec<Option<u32>>,
    /// For each of the ad's products, its own price if it has one.
    pub products: Vec<Option<u32>>,
}

/// The answer to a query, which an adapter encodes as a reply. The default is a no-bid that is not to be cached.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict<'a> {
    pub bids: SmallVec<[Bid<'a>; 8]>,
    pub cache_time_s: Option<u32>,
    /// For a second-stage request, the price of each of its ads that we price.
    pub ad_prices: Vec<Option<AdPrice>>,
}

#[derive(Debug, PartialEq)]
pub struct Bid<'a> {
    /// The strategy's index in the channel's plan.
    pub strategy: usize,
    pub id: &'a MediaId,
    pub price: Price,
    /// The rate that the strategy's model predicts, if it has a model.
    pub rate: Option<f32>,
    /// Rate × price, by which bids are ranked.
    pub value: f32,
    /// The index and the tag of the request's arm in the strategy's experiment.
    pub arm: Option<(u8, u64)>,
    pub recommended: Recommended<'a>,
}

/// How a request ended, as metrics and the interaction log classify it.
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
