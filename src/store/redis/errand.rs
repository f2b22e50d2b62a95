//! Commands from off the request path. They share the shards' queues, and so their redirections, with requests.
//! Every one of them is safe to send twice.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fred::types::Value;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout_at},
};

use super::{
    Cluster,
    call::Call,
    job::{Job, Work},
};
use crate::{limits, text};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Errand {
    pub partition: usize,
    pub call: Call,
    /// The error is Redis's refusal, or `None` if the shard could not be reached.
    pub reply: oneshot::Sender<Result<Value, Option<String>>>,
}

impl Cluster {
    /// Blocks until every call has its reply, in order, or one has been refused or unanswered for `patience`.
    pub(super) fn run_all(&self, calls: Vec<(usize, Call)>, patience: Duration) -> Result<Vec<Value>> {
        let replies = stream::iter(calls).map(|(partition, call)| self.run_errand(partition, call, patience));
        self.runtime.block_on(replies.buffered(limits::ERRANDS).try_collect())
    }

    pub(super) fn run(&self, partition: usize, call: Call, patience: Duration) -> Result<Value> {
        self.runtime.block_on(self.run_errand(partition, call, patience))
    }

    async fn run_errand(&self, partition: usize, call: Call, patience: Duration) -> Result<Value> {
        // However many writers there are, a request never finds more than this many errands ahead of it.
        let _place = self.errand_places.acquire().await?;
        let give_up = Instant::now() + patience;
        while Instant::now() < give_up {
            let (reply, replied) = oneshot::channel();
            self.resend(Job::new(Work::Errand(Box::new(Errand { partition, call: call.clone(), reply }))), None);
            match timeout_at(give_up.into(), replied).await {
                Ok(Ok(Ok(value))) => return Ok(value),
                Ok(Ok(Err(Some(refusal)))) if !passes(&refusal) => bail!("Redis refused: {}", text::one_line(&refusal)),
                _ => sleep(RETRY_PAUSE).await,
            }
        }
        bail!("Redis did not answer within {patience:?}{}", self.last_fault.lock())
    }
}

/// What a shard says for a moment while it restarts or fails over.
fn passes(refusal: &str) -> bool {
    ["LOADING", "CLUSTERDOWN", "READONLY", "BUSY", "MASTERDOWN"].iter().any(|code| refusal.contains(code))
}
