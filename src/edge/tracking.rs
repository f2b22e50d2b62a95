//! A worker's part in a tracking call: it checks the call, queues its event, and answers without the store.

use super::{Snapshot, traffic::Round};
use crate::{
    config::EventKind,
    media::TrackingCall,
    store::{Event, Tracker},
    text,
};

#[derive(Clone, Copy)]
pub enum Receipt {
    Accepted,
    /// Accepted too, but it can feed no cap or audience.
    NoId,
    /// As for an ad that does not use RTA, or a link that a console tries as it stands.
    NoStrategy,
    WrongKey,
    UnknownStrategy,
    TooManyIds,
    BacklogFull,
    OverQuota,
    /// The event counts as one with no id does, but the link is at fault, and the reply says so.
    BadId,
}

pub const RECEIPTS: [&str; 9] = [
    "accepted",
    "no_id",
    "no_strategy",
    "wrong_key",
    "unknown_strategy",
    "too_many_ids",
    "backlog_full",
    "over_quota",
    "bad_id",
];

impl Receipt {
    /// It always goes with status 200, which is what the media ask for.
    pub fn body(self) -> &'static str {
        match self {
            Self::Accepted | Self::NoId | Self::NoStrategy => r#"{"ret":0}"#,
            // Told apart, they would let anyone list the strategies.
            Self::WrongKey | Self::UnknownStrategy => r#"{"ret":1,"msg":"wrong key, or unknown strategy"}"#,
            Self::TooManyIds => r#"{"ret":1,"msg":"too many device ids"}"#,
            Self::BacklogFull => r#"{"ret":1,"msg":"too many events wait for the store"}"#,
            Self::OverQuota => r#"{"ret":1,"msg":"over the tenant's quota of writes"}"#,
            Self::BadId => {
                r#"{"ret":1,"msg":"no usable device id, so the event reaches no cap or audience: a value is not of the type that its parameter names, or an openid has no appid"}"#
            }
        }
    }
}

pub fn take(
    tracker: &Tracker,
    snapshot: &Snapshot,
    channel: usize,
    kind: EventKind,
    query: &[u8],
    Round { unix_ms, start, .. }: Round,
) -> Receipt {
    let Some(call) = TrackingCall::read(query) else { return Receipt::TooManyIds };
    let Some(id) = call.strategy else { return Receipt::NoStrategy };
    let Some(target) = snapshot.targets[channel].get(&*id) else {
        return if id.is_empty() || text::is_macro(&id) { Receipt::NoStrategy } else { Receipt::UnknownStrategy };
    };
    if !call.key.is_some_and(|key| target.strategy.accepts(&key)) {
        return Receipt::WrongKey;
    }
    let key = call.event.map(|id| target.strategy.event_key(kind, &id));
    let event = Event { target: target.clone(), kind, key, ids: call.ids.all().into(), unix_ms };
    if target.quota.as_ref().is_some_and(|quota| quota.take(event.writes() as u64, start).is_err()) {
        return Receipt::OverQuota;
    }
    match tracker.offer(event) {
        false => Receipt::BacklogFull,
        true if !call.ids.all().is_empty() => Receipt::Accepted,
        true if call.has_bad_id => Receipt::BadId,
        true => Receipt::NoId,
    }
}
