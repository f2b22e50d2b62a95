//! Commands from off the request path. They share the shards' queues, and so their redirections, with requests.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::oneshot,
    time::{self, sleep, timeout_at},
};

use super::{
    Cluster,
    call::Call,
    error::Refusal,
    job::{Job, Work},
    live, remote,
    wire::Value,
};
use crate::{
    decide::{Claim, Counts},
    limits,
    store::{Cause, Question},
    text,
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct BackgroundCall {
    pub partition: usize,
    pub task: Task,
    pub reply: oneshot::Sender<Result<Value, Failure>>,
}

pub enum Task {
    Call(Call),
    Count(Claim),
}

pub enum Failure {
    Unsent,
    /// It may have run.
    Unanswered,
    Refused(Refusal),
}

impl Failure {
    /// A read changes nothing, so one that got no answer is as good as unsent.
    pub(super) fn of_a_read(self) -> Self {
        if matches!(self, Self::Unanswered) { Self::Unsent } else { self }
    }
}

impl Cluster {
    /// Blocks until every call has its reply, in order, or one has been refused or unanswered for `timeout`.
    pub(super) fn run_all(&self, calls: Vec<(usize, Call)>, timeout: Duration) -> Result<Vec<Value>> {
        let replies = stream::iter(calls).map(|(partition, call)| self.run_background_call(partition, call, timeout));
        self.runtime.block_on(replies.buffered(limits::BACKGROUND_CALLS).try_collect())
    }

    /// Like `run_all`, but a shard that is down keeps no other from getting its calls.
    pub(super) fn run_what_can_be(&self, mut calls: Vec<(usize, Call)>, timeout: Duration) -> Result<()> {
        calls.sort_by_cached_key(|&(partition, _)| !self.is_up(partition));
        let failure = RefCell::new(None);
        let run = async |(partition, call)| {
            let is_hopeless = failure.borrow().is_some() && !self.is_up(partition);
            if !is_hopeless && let Err(error) = self.run_background_call(partition, call, timeout).await {
                failure.borrow_mut().get_or_insert(error);
            }
        };
        self.runtime.block_on(stream::iter(calls).for_each_concurrent(limits::BACKGROUND_CALLS, run));
        failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn run(&self, partition: usize, call: Call, timeout: Duration) -> Result<Value> {
        self.runtime.block_on(self.run_background_call(partition, call, timeout))
    }

    /// Asks as a request would, once, and blocks for the answers.
    pub(in crate::store) fn peek(&self, questions: Vec<Result<Question, Cause>>) -> Vec<Result<Counts, Cause>> {
        let give_up = Instant::now() + limits::EXPLAIN_TIMEOUT;
        let ask = async |question: Result<Question, Cause>| {
            let (question, prefix) = (question?, &self.layout.prefix);
            let task = match &question {
                Question::Claim(claim) => Task::Count(claim.clone()),
                Question::Live(lookup) => Task::Call(live::look_up(prefix, lookup)),
                Question::Remote(lookup, generation) => Task::Call(remote::look_up(prefix, lookup, generation)),
            };
            let _place = self.background_call_places.acquire().await;
            match self.try_background_call(question.partition(), task).await {
                Ok(reply) => question.answer(&reply),
                Err(Failure::Unsent) => Err(Cause::Unavailable),
                Err(_) => Err(Cause::Error),
            }
        };
        let in_time = async |question| timeout_at(give_up.into(), ask(question)).await.unwrap_or(Err(Cause::Deadline));
        self.runtime.block_on(stream::iter(questions).map(in_time).buffered(limits::BACKGROUND_CALLS).collect())
    }

    /// The call must be safe to send twice.
    async fn run_background_call(&self, partition: usize, call: Call, timeout: Duration) -> Result<Value> {
        let give_up = Instant::now() + timeout;
        let mut last_refusal = None;
        while Instant::now() < give_up {
            // However many writers there are, a request never finds more than this many of their errands ahead of it.
            let place = self.background_call_places.acquire().await?;
            match time::timeout(timeout, self.try_background_call(partition, Task::Call(call.clone()))).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(Failure::Refused(refusal))) if refusal.code.is_transient() => last_refusal = Some(refusal),
                Ok(Err(Failure::Refused(refusal))) => bail!("Redis refused: {}", text::one_line(&refusal.to_string())),
                _ => last_refusal = None,
            }
            drop(place);
            sleep(RETRY_PAUSE).await;
        }
        match last_refusal {
            Some(refusal) => bail!("Redis refused for {timeout:?}: {}", text::one_line(&refusal.to_string())),
            None => bail!("Redis did not answer within {timeout:?}{}", self.last_fault.lock()),
        }
    }

    pub(super) async fn try_background_call(&self, partition: usize, task: Task) -> Result<Value, Failure> {
        if !self.is_up(partition) {
            return Err(Failure::Unsent);
        }
        let (reply, replied) = oneshot::channel();
        self.resend(Job::new(Work::BackgroundCall(Box::new(BackgroundCall { partition, task, reply }))), None);
        replied.await.unwrap_or(Err(Failure::Unanswered))
    }
}
