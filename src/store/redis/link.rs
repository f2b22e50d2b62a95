//! The task that serves one shard: it takes what workers queued, sends it as one pipeline, and hands back results.
//!
//! One batch is out at a time. Work that arrives meanwhile makes the next batch, so batches grow with the load, and
//! when the server stalls no more than one batch is in doubt.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until};

use super::{
    Cluster, Failure,
    connection::{Connection, Error},
    counts::DEVICES_PER_BUCKET,
    job::{Job, Next, Session, Work},
    shard::Shard,
    wire::{Pipeline, Value, Words},
};
use crate::{
    clock::unix_now,
    limits,
    store::{Cause, admission::Admission, breaker::Breaker},
    telemetry::Throttle,
    text,
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const TRY_AGAIN_PAUSE: Duration = Duration::from_millis(2);
/// How long a stalled connection may stay silent once the server answers on a new one.
const STALL_GRACE: Duration = Duration::from_secs(1);
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);
/// One bucket's size is read for every so many commands.
const COMMANDS_PER_SAMPLE: u64 = 4096;
/// The least `hash-max-listpack-entries` that `check` accepts. A hash past the setting takes five times the memory.
const COMPACT_FIELDS: u64 = 128;

pub struct Link {
    cluster: Arc<Cluster>,
    shard: Arc<Shard>,
    breaker: Breaker,
    admission: Admission,
    session: Session,
    next_sample: u64,
    fault_log: Throttle,
    overfill_log: Throttle,
    /// A fault was logged, and the recovery is still to be.
    in_fault: bool,
    /// The server has refused a write on this connection because it is a replica.
    is_replica: bool,
}

impl Link {
    pub fn new(cluster: Arc<Cluster>, shard: Arc<Shard>) -> Self {
        let (breaker, session) = (Breaker::default(), Session::new());
        let (fault_log, overfill_log) = Default::default();
        Self {
            cluster,
            shard,
            breaker,
            admission: Admission::new(),
            session,
            next_sample: COMMANDS_PER_SAMPLE,
            fault_log,
            overfill_log,
            in_fault: false,
            is_replica: false,
        }
    }

    pub async fn run(mut self) {
        while !self.shard.retired.load(Relaxed) {
            let lost = match self.cluster.dialer.connect(&self.shard.address).await {
                Ok(mut connection) => self.serve(&mut connection).await.err(),
                Err(error) => Some(error),
            };
            self.shard.up.store(false, Relaxed);
            if let Some(error) = lost {
                self.fault(&error, "connection");
                self.turn_away_asks();
                sleep(RECONNECT_PAUSE).await;
            }
        }
        // A worker may hold the old routes a moment longer, and queue one more job here.
        loop {
            let unreachable = Arc::strong_count(&self.shard) == 1;
            while let Some(job) = self.shard.queue.pop() {
                self.cluster.resend(job, None);
            }
            self.cluster.ring_workers();
            if unreachable {
                return;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Returns when the connection is lost or worth replacing, or the shard is retired.
    async fn serve(&mut self, connection: &mut Connection) -> Result<(), Error> {
        (self.session, self.admission, self.is_replica) = (Session::new(), Admission::new(), false);
        let connected = Instant::now();
        while !self.shard.retired.load(Relaxed) {
            // After a failover behind a name or a proxy, only a new connection reaches the new primary.
            if self.is_replica && connected.elapsed() >= REPLICA_PATIENCE {
                break;
            }
            if let Some(until) = self.breaker.open_until(Instant::now()) {
                self.shard.up.store(false, Relaxed);
                self.turn_away_asks();
                sleep_until(until.into()).await;
            }
            self.shard.up.store(true, Relaxed);
            let batch = self.cluster.take_batch(&self.shard, Instant::now());
            if batch.is_empty() {
                tokio::select! {
                    () = self.shard.wake.notified() => {}
                    error = connection.closed() => return Err(error),
                }
            } else {
                let exchanged = self.exchange(connection, batch).await;
                self.cluster.ring_workers();
                exchanged?;
            }
        }
        Ok(())
    }

    /// Refunds stay queued: none has been sent, so they are safe to send when the shard is back.
    fn turn_away_asks(&self) {
        for job in (0..self.shard.queue.len()).map_while(|_| self.shard.queue.pop()) {
            let refused = match job.work {
                Work::Ask(_) | Work::Errand(_) => Err(job),
                Work::Refund(_) => self.shard.queue.push(job),
            };
            refused.unwrap_or_else(|job| self.cluster.finish(job, Err(Cause::Unavailable)));
        }
        self.cluster.ring_workers();
    }

    async fn exchange(&mut self, connection: &mut Connection, mut batch: Vec<Job>) -> Result<(), Error> {
        let (layout, now) = (&self.cluster.layout, unix_now());
        let (mut pipeline, mut replies) = (Pipeline::default(), Vec::with_capacity(batch.len() + 1));
        batch.iter_mut().for_each(|job| job.write(layout, &mut self.session, now, &mut pipeline));
        if self.shard.figures.commands.get() >= self.next_sample
            && let Some(key) = batch[0].bucket_key(layout)
        {
            self.next_sample = self.shard.figures.commands.get() + COMMANDS_PER_SAMPLE;
            pipeline.push(&["HLEN"], &Words::of([key]));
        }
        self.shard.figures.commands.add(pipeline.commands() as u64);

        let sent = Instant::now();
        let exchanged = self.send(connection, &pipeline, &mut replies).await;
        let mut replies = replies.into_iter();
        let (answered, took) = (Instant::now(), sent.elapsed());
        if let Some(deadline) = batch.iter().filter_map(Job::deadline).min() {
            let room = self.admission.after_batch(batch.len(), took, deadline.saturating_duration_since(answered));
            self.shard.room.store(room, Relaxed);
        }
        let (mut done, mut failed, mut later) = (false, false, Vec::new());
        for mut job in batch {
            let next = job.read(&mut replies, &self.shard.address, &self.cluster.layout, &mut self.session);
            done |= matches!(next, Next::Done(_));
            // A server that refuses an errand may still serve requests.
            failed |= matches!(next, Next::Failed(_)) && !matches!(job.work, Work::Errand(_));
            self.follow(job, next, &mut later);
        }
        if !later.is_empty() {
            let cluster = self.cluster.clone();
            tokio::spawn(async move {
                sleep(TRY_AGAIN_PAUSE).await;
                later.into_iter().for_each(|job| cluster.resend(job, None));
                cluster.ring_workers();
            });
        }
        if let Some(Value::Integer(fields)) = replies.next() {
            self.note_bucket_size(fields as u64);
        }

        exchanged?;
        self.shard.figures.batch_latency.record(took);
        if took >= self.cluster.stall_time {
            // The breaker has heard of it already.
        } else if took > self.cluster.longest_deadline || (failed && !done) {
            self.breaker.failed(answered);
        } else if done {
            self.breaker.succeeded();
            if std::mem::take(&mut self.in_fault) {
                tracing::info!("Redis at {} answers again", self.shard.address);
            }
        }
        Ok(())
    }

    fn follow(&mut self, mut job: Job, next: Next, later: &mut Vec<Job>) {
        let code = match next {
            Next::Done(reply) => return self.cluster.finish(job, Ok(reply)),
            // It may have been counted, so it is not sent again.
            Next::Unanswered => return self.cluster.finish(job, Err(Cause::Error)),
            Next::Failed(error) => {
                self.fault(&error, "other");
                self.is_replica |= error.contains("READONLY");
                return match job.work {
                    Work::Errand(errand) => drop(errand.reply.send(Err(Failure::Refused(error)))),
                    _ => self.cluster.finish(job, Err(Cause::Error)),
                };
            }
            Next::Resized => return self.cluster.resend(job, Some(&self.shard)),
            Next::Retry => "NOSCRIPT",
            Next::RetryLater => "TRYAGAIN",
            Next::Redirect { for_good: true, .. } => "MOVED",
            Next::Redirect { .. } => "ASK",
        };
        self.shard.figures.count_error(code, "other");
        job.attempts = job.attempts.saturating_add(1);
        match next {
            // An ask is bounded by its deadline. It starts afresh at the slot's owner.
            Next::RetryLater if matches!(job.work, Work::Ask(_)) => later.push(Job::new(job.work)),
            // It has not run, so its sender may try again.
            _ if job.attempts >= limits::ATTEMPTS && matches!(job.work, Work::Errand(_)) => {
                self.cluster.finish(job, Err(Cause::Unavailable));
            }
            _ if job.attempts >= limits::ATTEMPTS => self.cluster.finish(job, Err(Cause::Error)),
            Next::RetryLater => later.push(job),
            Next::Redirect { to, for_good } => {
                let target = self.cluster.redirected(job.partition(), to, for_good);
                self.cluster.resend(job, Some(&target));
            }
            _ => self.cluster.resend(job, Some(&self.shard)),
        }
    }

    /// A stalled batch is waited for as long as it may still be answered, because only its answer tells which of
    /// its counts must be refunded.
    async fn send(
        &mut self,
        connection: &mut Connection,
        pipeline: &Pipeline,
        replies: &mut Vec<Value>,
    ) -> Result<(), Error> {
        let mut exchange = pin!(connection.exchange(pipeline, replies));
        if let Ok(exchanged) = tokio::time::timeout(self.cluster.stall_time, &mut exchange).await {
            return exchanged;
        }
        self.shard.up.store(false, Relaxed);
        self.breaker.stalled(Instant::now());
        self.fault(&format!("no answer for {:?}", self.cluster.stall_time), "stall");
        self.turn_away_asks();
        let given_up = async {
            while !self.shard.retired.load(Relaxed) {
                sleep(STALL_GRACE).await;
                self.turn_away_asks();
                if self.cluster.dialer.connect(&self.shard.address).await.is_ok() {
                    sleep(STALL_GRACE).await;
                    break;
                }
            }
        };
        tokio::select! {
            exchanged = exchange => exchanged,
            () = given_up => Err("gave up on a silent connection".into()),
        }
    }

    fn fault(&mut self, message: &str, otherwise: &str) {
        self.shard.figures.count_error(message, otherwise);
        self.cluster.note_fault(&self.shard.address, message);
        // A failover may be what is behind it.
        self.cluster.recheck.notify_one();
        if self.fault_log.allows(Instant::now()) {
            self.in_fault = true;
            let (address, message) = (&self.shard.address, text::one_line(message));
            tracing::warn!("Redis at {address}: {message}; strategies that need it take their fallback");
        }
    }

    fn note_bucket_size(&mut self, fields: u64) {
        self.shard.figures.bucket_fields.set(fields);
        if fields > COMPACT_FIELDS && self.overfill_log.allows(Instant::now()) {
            tracing::warn!(
                "a bucket in Redis at {} has {fields} fields, and is sized for {DEVICES_PER_BUCKET}; counts stay right \
                 but cost Redis more. Raise [store] expected_devices, which takes effect with the next window",
                self.shard.address
            );
        }
    }
}
