//! One claim or refund, from its first command to its result.

use bytes::Bytes;
use fred::{error::Error, types::Value};
use smallvec::SmallVec;

use super::{
    connection::{Address, Command},
    layout::{self, Buckets, Layout, PARTITIONS},
};
use crate::{
    decide::{Claim, Count, Counts},
    store::Ask,
};

pub enum Work {
    Ask(Box<Ask>),
    Refund(Box<Claim>),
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

/// What to do with a job after a reply. Only replies that prove the script did not run lead to another try.
pub enum Next {
    Done(Counts),
    /// The number of buckets is now known.
    Proceed,
    Retry,
    RetryLater,
    Redirect {
        to: Address,
        for_good: bool,
    },
    Failed(Error),
}

/// For each partition and period, the latest window seen and its agreed number of buckets.
pub struct Agreed(Vec<[Option<(i64, u32)>; 3]>);

impl Agreed {
    pub fn new() -> Self {
        Self(vec![[None; 3]; PARTITIONS])
    }
}

impl Job {
    pub fn new(work: Work) -> Self {
        Self { work, attempts: 0, asking: false, with_source: false, buckets: [None; 3] }
    }

    pub fn claim(&self) -> &Claim {
        match &self.work {
            Work::Ask(ask) => &ask.claim,
            Work::Refund(grant) => grant,
        }
    }

    pub fn partition(&self) -> usize {
        layout::partition(self.claim().device)
    }

    /// One count for each window whose number of buckets is still unknown.
    fn unagreed(&self) -> SmallVec<[&Count; 3]> {
        let first_of = |period: usize| self.claim().counts.iter().find(|count| count.per as usize == period);
        (0..3).filter(|&period| self.buckets[period].is_none()).filter_map(first_of).collect()
    }

    /// Appends the job's next command, and ASKING before it where that is due.
    pub fn write(&mut self, layout: &Layout, agreed: &Agreed, now: i64, commands: &mut Vec<Command>) {
        let mut buckets = self.buckets;
        for count in self.unagreed() {
            let known = agreed.0[self.partition()][count.per as usize];
            buckets[count.per as usize] = known.filter(|(start, _)| *start == count.window.start).map(|known| known.1);
        }
        self.buckets = buckets;
        let mut call = match &self.unagreed()[..] {
            [] => layout.count(self.claim(), matches!(self.work, Work::Refund(_)), &self.buckets, now),
            counts => layout.agree(self.claim().device, counts, now),
        };
        if self.asking {
            commands.push(("ASKING", Vec::new()));
        }
        let (name, script) = match std::mem::take(&mut self.with_source) {
            true => ("EVAL", Bytes::from_static(call.script.source.as_bytes())),
            false => ("EVALSHA", Bytes::from_static(&call.script.sha1)),
        };
        call.words.insert(0, Value::Bytes(script));
        commands.push((name, call.words));
    }

    /// Takes the replies to what `write` appended.
    pub fn read(
        &mut self,
        replies: &mut impl Iterator<Item = Result<Value, Error>>,
        from: &Address,
        agreed: &mut Agreed,
    ) -> Next {
        let reply = replies.nth(self.asking.into()).unwrap_or_else(|| Err(Error::new_canceled()));
        let numbers = match reply {
            Ok(Value::Array(values)) => values.iter().map(|value| value.as_u64()?.try_into().ok()).collect(),
            Ok(_) => None,
            Err(error) => return self.after_error(error, from),
        };
        let windows: SmallVec<[_; 3]> = self.unagreed().iter().map(|c| (c.per as usize, c.window.start)).collect();
        let expected = if windows.is_empty() { self.claim().counts.len() } else { windows.len() };
        let Some::<Counts>(numbers) = numbers.filter(|numbers: &Counts| numbers.len() == expected) else {
            return Next::Failed(Error::new(fred::error::ErrorKind::Protocol, "a key under our prefix is not ours"));
        };
        if windows.is_empty() {
            return Next::Done(numbers);
        }
        for ((period, start), buckets) in windows.into_iter().zip(numbers) {
            self.buckets[period] = Some(buckets);
            agreed.0[self.partition()][period] = Some((start, buckets));
        }
        Next::Proceed
    }

    fn after_error(&mut self, error: Error, from: &Address) -> Next {
        let mut words = error.details().split(' ');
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

    /// The key of one of the job's buckets, once that is known.
    pub fn bucket_key(&self, layout: &Layout) -> Option<String> {
        let count = self.claim().counts.first().filter(|_| self.unagreed().is_empty())?;
        Some(layout.bucket_key(self.claim().device, count, &self.buckets))
    }
}
