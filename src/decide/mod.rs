//! Query + policy + facts + time → verdict, or the facts still needed. Nothing here does I/O or reads a clock.

mod calendar;
mod candidate;
mod claim;
mod decision;
mod facts;
mod gates;
mod paced_strategy;
mod pacing_state;
mod partner;
mod pauses;
mod plan;
mod predictor;
mod query;
mod rejections;
mod strategy;
mod tracked;
mod watchlist;

pub use calendar::{Window, Windows};
pub use claim::{Claim, ClaimedStrategy, Count, Counts, ReplySlot, Span};
pub use decision::{Conditions, Decision, Scratch};
pub use facts::{Lookup, Member, audience_id};
pub use gates::GateResult;
pub use paced_strategy::{Delivery, Flow, PacedStrategy};
pub use pacing_state::{Pacing, PacingState, Sharing};
pub use partner::Partner;
pub use pauses::{Pause, Paused};
pub use plan::{ChannelCap, ChannelPlan, Plan, PolicyRevision};
pub use query::{Ad, AskedIds, Bid, Experiments, Kind, Outcome, Query, Verdict};
pub use rejections::{NoBidReason, Notes, Rejection};
pub use strategy::{Refusal, Strategy};
pub use tracked::Tracked;
pub use watchlist::{DeviceStatus, Watchlist};

#[cfg(test)]
mod tests;
#[cfg(test)]
mod three_values;
