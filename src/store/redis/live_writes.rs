//! Adds ids to live audiences in Redis, and removes them.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join;

use super::{
    Cluster,
    background_call::Task,
    call::partition,
    error::Failure,
    live::{bucket, change},
};
use crate::{clock::unix_now_ms, decide::audience_id, device::DigestKey, store::LiveWrite};

const TIMEOUT: Duration = Duration::from_secs(2);

impl Cluster {
    pub fn write_live(&self, write: &LiveWrite) -> Result<()> {
        let audience = audience_id(write.tenant, write.audience);
        let now_ms = unix_now_ms();
        let calls = write.ids.chunk_by(|a, b| bucket(a.fingerprint()) == bucket(b.fingerprint())).flat_map(|ids| {
            let calls = change(&self.layout.prefix, write.tenant, audience, ids, write.expiry_ms, now_ms);
            calls.map(|call| (partition(ids[0].fingerprint()), call))
        });
        self.run_best_effort(calls.collect(), TIMEOUT)
    }

    /// Adds one id to a live audience. It tries only once.
    pub(super) async fn add_live(
        &self,
        tenant: &str,
        audience: u64,
        id: DigestKey,
        expiry_ms: i64,
    ) -> Result<(), Failure> {
        let calls = change(&self.layout.prefix, tenant, audience, &[id], Some(expiry_ms), unix_now_ms());
        let [list, bucket] = calls.map(|call| self.try_background_call(partition(id.fingerprint()), Task::Call(call)));
        let (listed, added) = join(list, bucket).await;
        added.and(listed).map(drop)
    }
}
