//! How answers get from the store's threads back to one worker.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    sync::atomic::{AtomicBool, Ordering},
};

use crossbeam_queue::ArrayQueue;

use super::{Ask, Cause, redis::Receipt};
use crate::{decide::Counts, limits};

pub struct Answer {
    pub ask: Box<Ask>,
    /// A claim's counts, or 1 or 0 for each audience of a lookup.
    pub numbers: Result<Counts, Cause>,
    /// What a refund of the claim must be sent with.
    pub receipt: Receipt,
}

pub struct Inbox {
    /// Never full: a worker has no more asks out than fit here.
    answers: ArrayQueue<Answer>,
    rung: AtomicBool,
    waker: UnixStream,
}

impl Inbox {
    /// The socket becomes readable when there are answers, which wakes a worker under io_uring and epoll alike.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (waker, listener) = UnixStream::pair()?;
        waker.set_nonblocking(true)?;
        Ok((Self { answers: ArrayQueue::new(limits::WAITS_PER_WORKER), rung: AtomicBool::new(false), waker }, listener))
    }

    pub(super) fn put(&self, answer: Answer) {
        let _ = self.answers.push(answer);
    }

    /// Call once after a batch of `put`s.
    pub(super) fn ring(&self) {
        if !self.answers.is_empty() && !self.rung.swap(true, Ordering::AcqRel) {
            self.wake();
        }
    }

    /// Ends the worker's wait.
    pub fn wake(&self) {
        // A full socket is readable already.
        let _ = (&self.waker).write(&[0]);
    }

    /// Whether the bell has rung since the last call. If so, take answers until there are none.
    pub fn check(&self) -> bool {
        self.rung.load(Ordering::Relaxed) && self.rung.swap(false, Ordering::AcqRel)
    }

    pub fn take(&self) -> Option<Answer> {
        self.answers.pop()
    }
}
