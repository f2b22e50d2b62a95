//! What every medium's request is turned into, and what every reply is made from.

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
    /// The strategies that the medium asks about, each once. `None` asks about all of the channel's.
    pub asked: Option<AskedIds>,
}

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
    pub price: &'a Price,
}
