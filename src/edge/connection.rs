//! One connection: a reader and a writer that share a task.
//!
//! The reader goes on while a request waits for the store, so a pipelined request's deadline runs from its own
//! arrival. No read or write is ever dropped half-way, since monoio would lose its bytes: to end one, the socket is
//! shut down.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    rc::Rc,
    task::Poll,
    time::Instant,
};

use monoio::{
    buf::{IoBuf, IoBufMut},
    io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Splitable},
    net::TcpStream,
};
use rustix::net::Shutdown;

use super::{
    bidder::Handled,
    http::{self, Event, Framer, Persistence, Refusal},
    outbox::{Outbox, Run},
    worker::Worker,
};
use crate::limits;

/// Holds a usual request several times over. A buffer grows for a larger one, and shrinks again after it.
const BUFFER_BYTES: usize = 2 << 10;
const KEPT_BUFFER_BYTES: usize = 16 << 10;
/// Under epoll a read that finds bytes returns without giving other connections a turn.
const READS_PER_TURN: u32 = 8;

/// The part of a connection that its worker can see.
pub struct Connection {
    socket: RawFd,
    read_by: Cell<Instant>,
    written_by: Cell<Option<Instant>>,
    outbox: RefCell<Outbox>,
    reader_needs_room: Cell<bool>,
    reader_is_done: Cell<bool>,
    /// The peer is gone, so replies are dropped and their grants refunded.
    is_broken: Cell<bool>,
}

pub async fn serve(worker: Rc<Worker>, stream: TcpStream) {
    let connection = Rc::new(Connection {
        socket: stream.as_raw_fd(),
        read_by: Cell::new(worker.recent_time() + limits::IDLE_TIME),
        written_by: Cell::new(None),
        outbox: RefCell::default(),
        reader_needs_room: Cell::new(false),
        reader_is_done: Cell::new(false),
        is_broken: Cell::new(false),
    });
    let key = worker.add_connection(connection.clone());
    let (mut reader, mut writer) = stream.into_split();
    let read = async {
        let peer_has_closed = connection.read(&worker, &mut reader).await;
        connection.reader_is_done.set(true);
        peer_has_closed
    };
    // `join` polls the writer right after the reader, so the reader never has to wake it.
    let (peer_has_closed, ()) = futures_util::future::join(read, connection.write(&worker, &mut writer)).await;
    if !peer_has_closed {
        connection.linger(&worker, &mut reader).await;
    }
    worker.remove_connection(key);
}

impl Connection {
    pub fn is_overdue(&self, now: Instant) -> bool {
        now >= self.read_by.get() || self.written_by.get().is_some_and(|limit| now >= limit)
    }

    pub fn shut_down(&self, how: Shutdown) {
        // SAFETY: `serve` owns the socket, and takes this connection from its worker before it lets the socket go.
        let _ = rustix::net::shutdown(unsafe { BorrowedFd::borrow_raw(self.socket) }, how);
    }

    /// Returns true if the peer ended the stream, and false if we did.
    async fn read(&self, worker: &Worker, stream: &mut OwnedReadHalf<TcpStream>) -> bool {
        let (mut buffer, mut framer, mut reads) = (Vec::with_capacity(BUFFER_BYTES), Framer::default(), 0u32);
        loop {
            let filled = buffer.len();
            let (result, slice) = stream.read(buffer.slice_mut(filled..)).await;
            buffer = slice.into_inner();
            if !result.as_ref().is_ok_and(|&bytes| bytes > 0) {
                self.is_broken.set(self.is_broken.get() || result.is_err());
                return true;
            }
            let arrived = worker.round_start();
            let mut is_same_request = framer.is_within_a_request();
            let mut input = &buffer[..];
            loop {
                if !self.outbox.borrow_mut().has_room() {
                    self.wait_for_room().await;
                    worker.end_round_soon();
                }
                if self.is_broken.get() {
                    return true;
                }
                let persistence = match framer.next(&mut input, &worker.channel_names) {
                    Ok(None) => break,
                    Ok(Some(Event::Continue)) => {
                        self.outbox.borrow_mut().end().extend_from_slice(http::CONTINUE);
                        continue;
                    }
                    Ok(Some(Event::Request(head, body))) => match head.channel {
                        Ok(channel) => self.bid(worker, channel, &body, arrived, head.persistence),
                        Err(refusal) => self.refuse(worker, refusal, head.persistence, head.takes_reply_body),
                    },
                    Err(refusal) => self.refuse(worker, refusal, Persistence::Close, true),
                };
                if persistence == Persistence::Close {
                    return false;
                }
                is_same_request = false;
            }
            if !is_same_request {
                let allowed = if framer.is_within_a_request() { limits::TRANSFER_TIME } else { limits::IDLE_TIME };
                self.read_by.set(arrived + allowed);
            }
            let used = buffer.len() - input.len();
            make_room(&mut buffer, used);
            reads = reads.wrapping_add(1);
            if worker.reads_can_starve && reads.is_multiple_of(READS_PER_TURN) {
                worker.let_others_run().await;
            }
        }
    }

    fn bid(
        &self,
        worker: &Worker,
        channel: usize,
        body: &[u8],
        arrived: Instant,
        persistence: Persistence,
    ) -> Persistence {
        let (mut reply, mut outbox) = (worker.reply_buffer.borrow_mut(), self.outbox.borrow_mut());
        reply.clear();
        match worker.bidder.borrow_mut().handle(channel, body, arrived, &mut reply) {
            Handled::Answered(grant) => outbox.add(&reply, grant, persistence),
            Handled::Waiting(ticket) => outbox.add_waiting(ticket, persistence),
        }
        persistence
    }

    fn refuse(&self, worker: &Worker, refusal: Refusal, persistence: Persistence, with_body: bool) -> Persistence {
        worker.figures().http_errors[refusal.status()].add(1);
        refusal.write(persistence, with_body, self.outbox.borrow_mut().end());
        persistence
    }

    async fn wait_for_room(&self) {
        poll_fn(|_| {
            let has_room = self.outbox.borrow_mut().has_room();
            self.reader_needs_room.set(!has_room);
            if has_room { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn write(&self, worker: &Worker, stream: &mut OwnedWriteHalf<TcpStream>) {
        let mut run = Run::default();
        while self.next_run(&mut run).await {
            let mut sent = 0;
            self.written_by.set(Some(worker.recent_time() + limits::TRANSFER_TIME));
            while sent < run.bytes.len() && !self.is_broken.get() {
                let (result, slice) = stream.write(run.bytes.slice(sent..)).await;
                run.bytes = slice.into_inner();
                match result {
                    Ok(bytes) if bytes > 0 => sent += bytes,
                    _ => {
                        self.is_broken.set(true);
                        self.shut_down(Shutdown::Both);
                    }
                }
            }
            self.written_by.set(None);
            run.grants.drain(..).filter(|(end, _)| *end > sent).for_each(|(_, grant)| worker.refund(*grant));
            run.bytes.clear();
            run.bytes.shrink_to(KEPT_BUFFER_BYTES);
        }
    }

    /// Returns false when there will be nothing more to send.
    async fn next_run(&self, run: &mut Run) -> bool {
        poll_fn(|context| {
            let mut outbox = self.outbox.borrow_mut();
            if outbox.take(run, context) {
                if self.reader_needs_room.take() {
                    context.waker().wake_by_ref();
                }
                Poll::Ready(true)
            } else if self.reader_is_done.get() && outbox.is_empty() {
                Poll::Ready(false)
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// Closing with bytes unread resets the connection, which can destroy our last reply before the peer reads it.
    async fn linger(&self, worker: &Worker, stream: &mut OwnedReadHalf<TcpStream>) {
        self.shut_down(Shutdown::Write);
        self.read_by.set(worker.recent_time() + limits::LINGER_TIME);
        let mut sink = Vec::with_capacity(KEPT_BUFFER_BYTES);
        while !self.is_overdue(Instant::now())
            && let (Ok(1..), returned) = stream.read(sink).await
        {
            sink = returned;
            worker.let_others_run().await;
        }
    }
}

/// Drops the bytes that have been used, and leaves space to read into. The framer bounds what is left.
fn make_room(buffer: &mut Vec<u8>, used: usize) {
    let was_full = buffer.len() == buffer.capacity();
    buffer.drain(..used);
    if buffer.len() == buffer.capacity() || (was_full && buffer.capacity() < KEPT_BUFFER_BYTES) {
        buffer.reserve_exact(buffer.capacity() * 2 - buffer.len());
    } else if buffer.is_empty() && buffer.capacity() > KEPT_BUFFER_BYTES {
        buffer.shrink_to(BUFFER_BYTES);
    }
}
