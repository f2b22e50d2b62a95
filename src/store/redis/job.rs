//! One piece of work for Redis, from its first command to its result.

use std::time::Instant;

use super::{
    call::{self, Call, PARTITIONS, Script},
    connection::{Address, Error},
    counts::{Buckets, Layout, unconfirmed},
    errand::{Errand, Task},
    live, remote,
    wire::{self, Pipeline, Value, Word, Words},
};
use crate::{
    decide::{Claim, Counts},
    store::{Ask, Cause, Question},
};

pub enum Work {
    Ask(Box<Ask>),
    Refund(Box<Claim>),
    Errand(Box<Errand>),
}

pub struct Job {
    pub work: Work,
    pub attempts: u8,
    /// The next try follows an ASK redirection.
    asking: bool,
    /// The next try carries the script itself.
    with_source: bool,
    buckets: Buckets,
}

/// What to do with a job after a reply. Only replies that prove that nothing was counted lead to another try.
pub enum Next {
    Done(Value),
    /// Another node has sized the window differently, and the job now knows how.
    Resized,
    Retry,
    RetryLater,
    Redirect {
        to: Address,
        for_good: bool,
    },
    Failed(Error),
    /// The connection was lost first.
    Unanswered,
}

/// What one connection has learnt. A server may have restarted empty before the next.
pub struct Session {
    /// For each partition and period, the start of the latest window seen and its number of buckets.
    buckets: Vec<[Option<(i64, u32)>; 3]>,
    scripts_sent: Vec<&'static Script>,
}

impl Session {
    pub fn new() -> Self {
        Self { buckets: vec![[None; 3]; PARTITIONS], scripts_sent: Vec::new() }
    }

    fn is_first_use(&mut self, script: &'static Script) -> bool {
        let is_first = !self.scripts_sent.iter().any(|sent| std::ptr::eq(*sent, script));
        self.scripts_sent.extend(is_first.then_some(script));
        is_first
    }
}

impl Work {
    fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Ask(ask) => {
                if let Question::Claim(claim) = &ask.question {
                    Some(claim)
                } else {
                    None
                }
            }
            Self::Refund(grant) => Some(grant),
            Self::Errand(errand) => match &errand.task {
                Task::Count(claim) => Some(claim),
                Task::Call(_) => None,
            },
        }
    }
}

impl Question {
    pub(super) fn partition(&self) -> usize {
        match self {
            Self::Claim(claim) => call::partition(claim.device),
            Self::Live(lookup) => call::partition(lookup.fingerprint),
            Self::Remote(lookup, generation) => remote::partition(generation.bucket(lookup.fingerprint)),
        }
    }

    pub(super) fn answer(&self, reply: &Value) -> Result<Counts, Cause> {
        let Value::Array(values) = reply else { return Err(Cause::Error) };
        match self {
            Self::Claim(claim) => {
                numbers(values).filter(|counts| counts.len() == claim.counts.len()).ok_or(Cause::Error)
            }
            Self::Live(_) => Ok(live::memberships(values)),
            Self::Remote(..) => remote::membership(values).ok_or(Cause::AudienceMissing),
        }
    }
}

fn numbers(values: &[Value]) -> Option<Counts> {
    values.iter().map(wire::number).collect()
}

impl Job {
    pub fn new(work: Work) -> Self {
        Self { work, attempts: 0, asking: false, with_source: false, buckets: [None; 3] }
    }

    pub fn partition(&self) -> usize {
        match &self.work {
            Work::Ask(ask) => ask.question.partition(),
            Work::Refund(grant) => call::partition(grant.device),
            Work::Errand(errand) => errand.partition,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Work::Ask(ask) = &self.work { Some(ask.deadline) } else { None }
    }

    /// Appends the job's next command, and ASKING before it where that is due.
    pub fn write(&mut self, layout: &Layout, session: &mut Session, now: i64, pipeline: &mut Pipeline) {
        let known = session.buckets[self.partition()];
        for (per, window) in self.work.claim().map(|claim| unconfirmed(claim, &self.buckets)).unwrap_or_default() {
            let same_window = known[per as usize].filter(|(start, _)| *start == window.start);
            self.buckets[per as usize] = same_window.map(|(_, buckets)| buckets);
        }
        let call = match &self.work {
            Work::Ask(ask) => match &ask.question {
                Question::Claim(claim) => layout.call(claim, false, &self.buckets, now),
                Question::Live(lookup) => live::look_up(&layout.prefix, lookup),
                Question::Remote(lookup, generation) => remote::look_up(&layout.prefix, lookup, generation),
            },
            Work::Refund(grant) => layout.call(grant, true, &self.buckets, now),
            Work::Errand(errand) => match &errand.task {
                Task::Call(call) => call.clone(),
                Task::Count(claim) => layout.call(claim, false, &self.buckets, now),
            },
        };
        if self.asking {
            pipeline.push(&["ASKING"], &Words::default());
        }
        match &call {
            Call::Command(name, words) => pipeline.push(&[name], words),
            Call::Script(script, words) => {
                let with_source = session.is_first_use(script) | std::mem::take(&mut self.with_source);
                pipeline.push(&if with_source { ["EVAL", script.source] } else { ["EVALSHA", &script.sha1] }, words);
            }
        }
    }

    /// Takes the replies to what `write` appended.
    pub fn read(
        &mut self,
        replies: &mut impl Iterator<Item = Value>,
        from: &Address,
        layout: &Layout,
        session: &mut Session,
    ) -> Next {
        let reply = match replies.nth(self.asking.into()) {
            Some(Value::Error(error)) => return self.after_error(error, from),
            Some(reply) => reply,
            None => return Next::Unanswered,
        };
        let resized = match &reply {
            Value::Array(values) if self.work.claim().is_some() && values.first() == Some(&Value::Integer(-1)) => {
                numbers(&values[1..])
            }
            _ => None,
        };
        let windows = self.work.claim().map(|claim| unconfirmed(claim, &self.buckets)).unwrap_or_default();
        for (place, (per, window)) in windows.into_iter().enumerate() {
            let buckets = resized.as_ref().and_then(|sizes| sizes.get(place)).unwrap_or(&layout.proposed_buckets);
            self.buckets[per as usize] = Some(*buckets);
            session.buckets[self.partition()][per as usize] = Some((window.start, *buckets));
        }
        if resized.is_some() { Next::Resized } else { Next::Done(reply) }
    }

    fn after_error(&mut self, error: Error, from: &Address) -> Next {
        let mut words = error.split(' ');
        match words.next().unwrap_or_default() {
            "NOSCRIPT" => {
                self.with_source = true;
                Next::Retry
            }
            "TRYAGAIN" => {
                // Its keys are on two nodes for the moment. The slot's owner will say where they went.
                self.asking = false;
                Next::RetryLater
            }
            code @ ("MOVED" | "ASK") => {
                let target = words.nth(1).and_then(|target| target.rsplit_once(':'));
                let Some(to) = target.and_then(|(host, port)| Some(from.peer(host, port.parse().ok()?))) else {
                    return Next::Failed(error);
                };
                self.asking = code == "ASK";
                Next::Redirect { to, for_good: code == "MOVED" }
            }
            _ => Next::Failed(error),
        }
    }

    /// The key of one of the job's buckets of counts, if it has any.
    pub fn bucket_key(&self, layout: &Layout) -> Option<Word> {
        let claim = self.work.claim()?;
        Some(layout.bucket_key(
            claim.device,
            claim.counts.iter().find(|count| count.window().is_some())?,
            &self.buckets,
        ))
    }
}
