//! Answers tracking calls, which report impressions and clicks. The worker checks the call, queues its event, and
//! replies without waiting for the store.

use crate::{
    config::EventKind,
    edge::{Published, round::Round},
    media::TrackingCall,
    store::{Event, Tracker},
    text,
};

/// What came of a tracking call. The variants are in the order of `TRACKING_RESULTS`.
#[derive(Clone, Copy)]
pub enum TrackingResult {
    Accepted,
    /// The event is accepted, but it has no device id, so it can feed no cap or audience.
    NoId,
    /// The call names no strategy, as for an ad that does not use RTA, or a link that a medium's console tries with its
    /// macros unfilled.
    NoStrategy,
    WrongKey,
    UnknownStrategy,
    TooManyIds,
    BacklogFull,
    OverQuota,
    /// The call's only ids are unusable. The event counts as for `NoId`, but the reply says that the link is at fault.
    BadId,
}

/// The name of each result of a tracking call, as in the metrics.
pub const TRACKING_RESULTS: [&str; 9] = [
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

impl TrackingResult {
    /// Returns the reply's body. It always goes with status 200, which is what the media ask for.
    pub fn body(self) -> &'static str {
        match self {
            Self::Accepted | Self::NoId | Self::NoStrategy => r#"{"ret":0}"#,
            // Different replies for these two would let anyone list the strategies.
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

/// Checks a tracking call, given its query string, and queues its event for the tracker.
pub fn handle(
    tracker: &Tracker,
    Published { snapshot, usage }: &Published,
    channel: usize,
    kind: EventKind,
    query: &[u8],
    Round { unix_ms, start, .. }: Round,
) -> TrackingResult {
    let contract = snapshot.plan.channels[channel].channel.contract.as_ref();
    let macros = contract.and_then(|contract| contract.links.as_ref()).map_or(&[][..], |links| &links.unfilled);
    let Some(call) = TrackingCall::read_with(query, macros) else { return TrackingResult::TooManyIds };
    let Some(id) = call.strategy else { return TrackingResult::NoStrategy };
    let Some(target) = usage.targets[channel].get(&*id) else {
        return if id.is_empty() || text::is_macro(&id) {
            TrackingResult::NoStrategy
        } else {
            TrackingResult::UnknownStrategy
        };
    };
    if !call.key.is_some_and(|key| target.strategy.accepts(&key)) {
        return TrackingResult::WrongKey;
    }
    let key = call.event.map(|id| target.strategy.event_key(kind, &id));
    let mut event =
        Event { target: target.clone(), kind, key, ids: Default::default(), keys: Default::default(), unix_ms };
    // The event of an erased person still counts as delivered, and nothing is stored under their ids.
    let tenant = target.strategy.tenant;
    if !snapshot.watchlist.has_erased(tenant, call.ids.all()) {
        event.ids.extend(call.ids.traced_keys());
        event.keys =
            target.strategy.keys(kind, call.ids.all(), snapshot.plan.people.get(tenant).map(|people| &**people));
    }
    if target.quota.as_ref().is_some_and(|quota| quota.take(event.writes() as u64, start).is_err()) {
        return TrackingResult::OverQuota;
    }
    match tracker.offer(event) {
        false => TrackingResult::BacklogFull,
        true if !call.ids.all().is_empty() => TrackingResult::Accepted,
        true if call.has_bad_id => TrackingResult::BadId,
        true => TrackingResult::NoId,
    }
}
