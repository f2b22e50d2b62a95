//! Query + policy + facts + time → verdict, or the facts still needed. Nothing here does I/O or reads a clock.

mod account;
mod calendar;
mod candidate;
mod claim;
mod decision;
mod delivered;
mod facts;
mod gates;
mod partner;
mod pauses;
mod plan;
mod predictor;
mod query;
mod steer;
mod strategy;
mod tracked;
mod watchlist;

pub use account::{Notes, Obstacle, Setback};
pub use calendar::{Window, Windows};
pub use claim::{Claim, Contender, Count, Counts, Seat, Span};
pub use decision::{Conditions, Decision, Scratch};
pub use delivered::{Delivered, Delivery, Flow};
pub use facts::{Lookup, Member, audience_id};
pub use gates::Passage;
pub use partner::Partner;
pub use pauses::{Pause, Paused};
pub use plan::{ChannelCap, ChannelPlan, Edition, Plan};
pub use query::{Ad, AskedIds, Bid, Experiments, Kind, Outcome, Query, Verdict};
pub use steer::{Pacing, Sharing, Steer};
pub use strategy::{Refusal, Strategy};
pub use tracked::Tracked;
pub use watchlist::{Standing, Watchlist};

#[cfg(test)]
mod tests;
#[cfg(test)]
mod three_values;
