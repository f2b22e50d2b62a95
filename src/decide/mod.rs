//! The bidding decision. From a query, a compiled policy, known facts and the time, it works out a verdict, or says
//! what it still needs from the store. Nothing here does I/O or reads a clock, so the server, `explain` and `replay`
//! all run the same code.
//!
//! A *plan* is every tenant's policy, compiled by channel. A *candidate* is a strategy that has not been ruled out for
//! a request. A *fact* says whether a device is in an audience that is kept in the store. A *claim* asks the store to
//! check and add to a device's or a person's frequency-cap counts in one step. *Gates* are a strategy's conditions on
//! dates, hours, region, experiment arm and pacing. *Reply slots* limit how many of one tenant's strategies may bid in
//! one reply. A *flow* is one paced strategy on one channel. Prices are in *fen*, hundredths of a yuan.

mod batch;
mod calendar;
mod candidate;
mod cause;
mod channel_cap;
mod claim;
mod counting;
mod decision;
mod echoed;
mod entries;
mod experiment;
mod facts;
mod forwarding;
mod gates;
mod paced_strategy;
mod pacing_state;
mod partner;
mod pauses;
mod people;
mod plan;
mod predictor;
mod prices;
mod query;
mod ranking;
mod recommendation;
mod rejections;
mod second_stage;
mod sequence;
mod snapshot;
mod strategy;
mod tracked;
mod verdict;
mod watchlist;

pub use batch::BatchLookup;
pub use calendar::{Window, Windows};
pub use cause::Cause;
pub use channel_cap::ChannelCap;
pub use claim::{Claim, ClaimedStrategy, Count, Counts, RefundRisk, ReplySlot, Span};
pub use decision::{Conditions, Decision, Scratch};
pub use echoed::Echoed;
pub use entries::Entry;
pub use experiment::Experiment;
pub use facts::{AudienceRef, Lookup, audience_id, live_member_key};
pub use forwarding::Forwarding;
pub use gates::GateResult;
pub use paced_strategy::{Delivery, Flow, PacedStrategy};
pub use pacing_state::{Pacing, PacingState, Sharing};
pub use partner::Partner;
pub use pauses::{Pause, Paused};
pub use people::{FoundPeople, TenantPeople};
pub use plan::{ChannelPlan, Plan, PolicyRevision};
pub use prices::PriceFormula;
pub use query::{Ad, AskedIds, Experiments, Kind, Query};
pub use recommendation::{Recommended, Recommender};
pub use rejections::{Exclusion, NoBidReason, Notes, Rejection};
pub use sequence::Need;
pub use snapshot::Snapshot;
pub use strategy::{Match, Strategy};
pub use tracked::{EventKey, Tracked};
pub use verdict::{AdPrice, Bid, Outcome, Verdict};
pub use watchlist::{DeviceStatus, ErasedLists, Watchlist};

#[cfg(test)]
mod tests;
#[cfg(test)]
mod three_valued_tests;
