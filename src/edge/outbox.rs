//! A connection's replies, kept in the order of its requests although some wait for the store and some do not.

use std::{collections::VecDeque, rc::Rc};

use super::{
    caps::Grant,
    http::{self, Style},
    pending_request::PendingRequest,
};
use crate::limits;

/// The grants of the replies in a buffer, each with the byte offset at which its reply ends.
pub type Grants = Vec<(usize, Box<Grant>)>;

/// Consecutive replies that can be sent together, with their grants.
#[derive(Default)]
pub struct ReplyRun {
    pub bytes: Vec<u8>,
    pub grants: Grants,
}

impl ReplyRun {
    fn end(&mut self, spares: &mut BufferPool) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = spares.take();
        }
        &mut self.bytes
    }

    fn add(&mut self, body: &[u8], grant: Option<Box<Grant>>, style: Style, spares: &mut BufferPool) {
        http::write_ok(body, style, self.end(spares));
        if let Some(grant) = grant {
            self.grants.push((self.bytes.len(), grant));
        }
    }
}

/// Send buffers kept for reuse. The last one returned is the next one taken, so it is still in the processor's cache.
#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    const USUAL_BYTES: usize = 256;

    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_else(|| Vec::with_capacity(Self::USUAL_BYTES))
    }

    pub fn keep(&mut self, mut bytes: Vec<u8>) {
        if self.0.len() < limits::SPARE_BUFFERS && (1..=limits::SPARE_BUFFER_BYTES).contains(&bytes.capacity()) {
            bytes.clear();
            self.0.push(bytes);
        }
    }
}

/// One HTTP/1 connection's unsent replies, and the pending requests that later replies must wait behind.
#[derive(Default)]
pub struct Outbox {
    ready: ReplyRun,
    /// Each waiting request, with the replies that are ready behind it.
    waiting: VecDeque<(Rc<PendingRequest>, Style, ReplyRun)>,
    /// The bytes in all runs but the last.
    earlier_bytes: usize,
}

impl Outbox {
    fn last_run(&mut self) -> &mut ReplyRun {
        self.waiting.back_mut().map_or(&mut self.ready, |(_, _, run)| run)
    }

    /// Returns the buffer to which a reply that has no grant is appended.
    pub fn end(&mut self, spares: &mut BufferPool) -> &mut Vec<u8> {
        self.last_run().end(spares)
    }

    pub fn add(&mut self, body: &[u8], grant: Option<Box<Grant>>, style: Style, spares: &mut BufferPool) {
        self.last_run().add(body, grant, style, spares);
    }

    pub fn add_waiting(&mut self, pending_request: Rc<PendingRequest>, style: Style) {
        self.earlier_bytes += self.last_run().bytes.len();
        self.waiting.push_back((pending_request, style, ReplyRun::default()));
    }

    /// Returns true if one more request may be taken, after `undecided` others that may all come to wait here.
    pub fn has_room(&mut self, undecided: usize) -> bool {
        self.waiting.len() + undecided < limits::PIPELINED_WAITS
            && self.earlier_bytes + self.last_run().bytes.len() < limits::UNSENT_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.ready.bytes.is_empty()
    }

    /// Removes and returns the replies up to the first request that is still pending, or `None` if there are none.
    pub fn take(&mut self, spares: &mut BufferPool) -> Option<ReplyRun> {
        while let Some((body, grant)) =
            self.waiting.front().and_then(|(pending_request, ..)| pending_request.reply.take())
            && let Some((_, style, behind)) = self.waiting.pop_front()
        {
            self.ready.add(&body, grant, style, spares);
            let offset = self.ready.bytes.len();
            self.ready.bytes.extend_from_slice(&behind.bytes);
            self.ready.grants.extend(behind.grants.into_iter().map(|(end, grant)| (offset + end, grant)));
            spares.keep(behind.bytes);
        }
        if self.ready.bytes.is_empty() {
            return None;
        }
        self.earlier_bytes = self.waiting.iter().rev().skip(1).map(|(_, _, run)| run.bytes.len()).sum();
        if self.waiting.is_empty() {
            // Otherwise the capacity of a deep pipeline would stay with the connection for as long as it idles.
            self.waiting.shrink_to(4);
        }
        Some(std::mem::take(&mut self.ready))
    }
}
