//! What impressions and clicks write to Redis. Each is one try. docs/formats.md gives the keys.

use super::{
    Cluster,
    background_call::{Failure, Task},
    call::{self, Call, EVENT, field, partition},
    wire::{Value, Words},
};
use crate::decide::Claim;

const FORMAT: &str = "e1";
/// Sets stay compact up to about 25 million events in the repeat window.
const BUCKET_BITS: u32 = 18;
/// A score is the time of expiry, and then this much of the call's mark. A double holds both exactly.
const MARK_BITS: u32 = 20;

impl Cluster {
    /// Returns whether no call with another mark had noted the event for the time at which it arrived.
    pub(in crate::store) async fn note_event(
        &self,
        event: u64,
        until: i64,
        mark: u32,
        arrived: i64,
    ) -> Result<bool, Failure> {
        let bucket = event >> (64 - BUCKET_BITS);
        let key = call::key(&self.layout.prefix, FORMAT, partition(event), format_args!("{bucket}"));
        let mut words = Words::of([&b"1"[..], &key, &field(event, 8)]);
        words.push_number(until << MARK_BITS | i64::from(mark >> (32 - MARK_BITS)));
        words.push_number((arrived + 1) << MARK_BITS);
        words.push_number((until - arrived).max(1) * 1000);
        Ok(self.try_background_call(partition(event), Task::Call(Call::Script(&EVENT, words))).await?
            != Value::Integer(0))
    }

    pub(in crate::store) async fn count(&self, claim: Claim) -> Result<(), Failure> {
        self.try_background_call(partition(claim.device), Task::Count(claim)).await.map(drop)
    }
}
