//! Query + policy + facts + time → verdict, or the facts still needed. Nothing here does I/O or reads a clock.

mod calendar;
mod claim;
mod decision;
mod facts;
mod pauses;
mod plan;
mod query;
mod strategy;
mod tracked;

pub use calendar::{Window, Windows};
pub use claim::{Claim, Count, Counts};
pub use decision::{Decision, Scratch};
pub use facts::{Lookup, Member, audience_id};
pub use pauses::{Pause, Paused};
pub use plan::{ChannelPlan, Plan};
pub use query::{Ad, AskedIds, Bid, Kind, Query, Verdict};
pub use strategy::{Refusal, Strategy};
pub use tracked::Tracked;

#[cfg(test)]
mod tests;
#[cfg(test)]
mod three_values;
