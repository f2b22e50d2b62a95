//! Live audiences in Redis. All of a tenant's share small sorted sets, whose scores are the members' expiry times,
//! so one command reads them all for one id. docs/formats.md gives the keys.

use std::time::Duration;

use anyhow::Result;
use fred::types::Value;

use super::{
    Cluster,
    call::{self, Call, LIVE, field, partition},
};
use crate::{
    decide::{Counts, Lookup, audience_id},
    store::{LiveWrite, live_member, unix_now_ms},
};

const FORMAT: &str = "l1";
/// Fixed, since live audiences have no window at whose start it could change. Sets stay compact up to about 25
/// million members a tenant.
const BUCKET_BITS: u32 = 18;
/// Keys outlive their last member, so that they do not all expire at midnight.
const JITTER_MS: u64 = 600_000;
const PATIENCE: Duration = Duration::from_secs(2);

fn bucket(fingerprint: u64) -> u64 {
    fingerprint >> (64 - BUCKET_BITS)
}

fn key(prefix: &str, tenant: &str, fingerprint: u64) -> Value {
    call::key(prefix, FORMAT, partition(fingerprint), format_args!("{tenant}:{}", bucket(fingerprint)))
}

pub(super) fn look_up(prefix: &str, lookup: &Lookup) -> Call {
    let members = lookup.audiences.iter().map(|&(_, audience)| field(live_member(audience, lookup.fingerprint), 8));
    Call::Command("ZMSCORE", [key(prefix, lookup.tenant, lookup.fingerprint)].into_iter().chain(members).collect())
}

pub(super) fn memberships(scores: &[Value]) -> Counts {
    let now_ms = unix_now_ms() as f64;
    scores.iter().map(|score| score.as_f64().is_some_and(|expiry_ms| expiry_ms > now_ms).into()).collect()
}

impl Cluster {
    pub(in crate::store) fn write_live(&self, write: &LiveWrite) -> Result<()> {
        let (audience, now_ms) = (audience_id(write.tenant, write.audience), unix_now_ms());
        let calls = write.fingerprints.chunk_by(|&a, &b| bucket(a) == bucket(b)).map(|ids| {
            let key = key(&self.layout.prefix, write.tenant, ids[0]);
            let members = ids.iter().map(|&id| field(live_member(audience, id), 8));
            let call = match write.expiry_ms {
                Some(expiry_ms) => {
                    let key_life_ms = expiry_ms - now_ms + 1 + (ids[0] % JITTER_MS) as i64;
                    let start = [1.into(), key, now_ms.into(), expiry_ms.into(), key_life_ms.into()];
                    Call::Script(&LIVE, start.into_iter().chain(members).collect())
                }
                None => Call::Command("ZREM", [key].into_iter().chain(members).collect()),
            };
            (partition(ids[0]), call)
        });
        self.run_what_can_be(calls.collect(), PATIENCE)
    }
}
