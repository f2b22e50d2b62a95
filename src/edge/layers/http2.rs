//! One HTTP/2 connection, run by hyper with no runtime: the worker polls it, and its streams, when it has news for them.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Instant,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Body, Incoming},
    http::request::Parts,
    rt::Executor,
    server::conn::http2::{Builder, Connection},
    service::Service,
};
use slab::Slab;
use tokio::sync::oneshot;

use super::pipe::Pipe;
use crate::{
    edge::{
        caps::Grant,
        http::{Refusal, Reply},
        outbox::{Grants, Run},
        ticket::Ticket,
    },
    limits,
};

type Task = LocalBoxFuture<'static, ()>;

/// A whole request.
pub struct Call {
    pub head: Parts,
    pub body: Result<Vec<u8>, Refusal>,
    pub responder: Responder,
}

pub struct Responder(oneshot::Sender<Response<Full<Bytes>>>);

/// Where hyper leaves things for the worker.
#[derive(Clone, Default)]
struct Desk(Rc<RefCell<Papers>>);

#[derive(Default)]
struct Papers {
    new_streams: Vec<Task>,
    calls: Vec<Call>,
    /// Those that are still arriving: since when, and their bytes so far.
    bodies: Slab<(Instant, Vec<u8>)>,
}

pub struct Http2 {
    /// `None` once it has ended.
    connection: Option<Pin<Box<Connection<Pipe, Desk, Desk>>>>,
    streams: FuturesUnordered<Task>,
    pipe: Pipe,
    desk: Desk,
    is_woken: Arc<Flag>,
    /// The requests that wait for the store, and whether each one's reply is JSON.
    waiting: Vec<(Rc<Ticket>, Responder, bool)>,
    /// Of the replies that have not yet been taken to be sent.
    grants: Grants,
    is_closing: bool,
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl<F: Future<Output = ()> + 'static> Executor<F> for Desk {
    fn execute(&self, stream: F) {
        self.0.borrow_mut().new_streams.push(stream.boxed_local());
    }
}

impl Service<Request<Incoming>> for Desk {
    type Response = Response<Full<Bytes>>;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (desk, (head, body), (responder, response)) = (self.clone(), request.into_parts(), oneshot::channel());
        Box::pin(async move {
            let body = Arriving::new(&desk).read(body).await?;
            desk.0.borrow_mut().calls.push(Call { head, body, responder: Responder(responder) });
            Ok(response.await?)
        })
    }
}

/// A body's place on the desk, where the worker can see its size and age. A stream that is reset gives it up too.
struct Arriving<'a>(&'a Desk, usize);

impl<'a> Arriving<'a> {
    fn new(desk: &'a Desk) -> Self {
        Self(desk, desk.0.borrow_mut().bodies.insert((Instant::now(), Vec::new())))
    }

    async fn read(self, mut body: Incoming) -> hyper::Result<Result<Vec<u8>, Refusal>> {
        // A reply before the body's end resets the stream, and some clients then drop the reply. So one that is a
        // little too large is read to its end.
        let mut length = 0;
        while length.max(body.size_hint().lower()) <= 2 * limits::BODY_BYTES as u64 {
            let Some(frame) = body.frame().await.transpose()? else {
                let bytes = std::mem::take(&mut self.0.0.borrow_mut().bodies[self.1].1);
                return Ok(if length <= limits::BODY_BYTES as u64 { Ok(bytes) } else { Err(Refusal::BodyTooLarge) });
            };
            let data = frame.into_data().unwrap_or_default();
            length += data.len() as u64;
            if length <= limits::BODY_BYTES as u64 {
                self.0.0.borrow_mut().bodies[self.1].1.extend_from_slice(&data);
            }
        }
        Ok(Err(Refusal::BodyTooLarge))
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().bodies.remove(self.1);
    }
}

impl Responder {
    /// Returns whether the stream is still there to take it.
    pub fn send(self, Reply { status, headers, body }: Reply) -> bool {
        let head = headers.into_iter().fold(Response::builder().status(status.0), |head, it| head.header(it.0, it.1));
        head.body(body.into_owned().into()).is_ok_and(|response| self.0.send(response).is_ok())
    }
}

impl Http2 {
    pub fn new() -> Self {
        let (pipe, desk) = (Pipe::default(), Desk::default());
        let mut builder = Builder::new(desk.clone());
        builder.max_concurrent_streams(limits::PIPELINED_WAITS as u32).max_header_list_size(limits::HEAD_BYTES as u32);
        builder.auto_date_header(false);
        Self {
            connection: Some(Box::pin(builder.serve_connection(pipe.clone(), desk.clone()))),
            streams: FuturesUnordered::new(),
            pipe,
            desk,
            is_woken: Arc::default(),
            waiting: Vec::new(),
            grants: Grants::new(),
            is_closing: false,
        }
    }

    /// Returns the requests that are now whole.
    pub fn receive(&mut self, bytes: &[u8]) -> Vec<Call> {
        self.pipe.0.borrow_mut().received.extend(bytes);
        self.run();
        std::mem::take(&mut self.desk.0.borrow_mut().calls)
    }

    /// Until nothing more can happen without the worker.
    fn run(&mut self) {
        let waker = Waker::from(self.is_woken.clone());
        let mut context = Context::from_waker(&waker);
        loop {
            self.is_woken.0.store(false, Relaxed);
            if self.connection.as_mut().is_none_or(|connection| connection.poll_unpin(&mut context).is_ready()) {
                return self.end();
            }
            self.streams.extend(self.desk.0.borrow_mut().new_streams.drain(..));
            while let Poll::Ready(Some(())) = self.streams.poll_next_unpin(&mut context) {}
            if !self.is_woken.0.load(Relaxed) {
                return;
            }
        }
    }

    pub fn end(&mut self) {
        let unstarted = std::mem::take(&mut self.desk.0.borrow_mut().new_streams);
        drop((self.connection.take(), std::mem::take(&mut self.streams), unstarted));
        self.desk.0.borrow_mut().calls.clear();
        self.pipe.0.borrow_mut().received = Default::default();
    }

    /// Tells the peer to start no more requests, and ends once those it has started are answered.
    pub fn go_away(&mut self) {
        if let Some(connection) = self.connection.as_mut().filter(|_| !self.is_closing) {
            connection.as_mut().graceful_shutdown();
        }
        self.is_closing = true;
    }

    /// Returns the grant if the stream has been reset.
    pub fn answer(
        &mut self,
        to: Responder,
        body: &[u8],
        is_json: bool,
        grant: Option<Box<Grant>>,
    ) -> Option<Box<Grant>> {
        if !to.send(Reply::ok(body.to_vec().into(), is_json)) {
            return grant;
        }
        // Where in the frames it lies is not known, so it is refunded only if none of them leaves.
        self.grants.extend(grant.map(|grant| (1, grant)));
        None
    }

    pub fn wait_for(&mut self, ticket: Rc<Ticket>, to: Responder, is_json: bool) {
        self.waiting.push((ticket, to, is_json));
    }

    /// Answers the requests whose tickets are settled.
    pub fn settle(&mut self, mut refund: impl FnMut(Grant)) {
        let mut place = 0;
        while let Some((ticket, ..)) = self.waiting.get(place) {
            let Some((body, grant)) = ticket.reply.take() else {
                place += 1;
                continue;
            };
            let (_, to, is_json) = self.waiting.swap_remove(place);
            self.answer(to, &body, is_json, grant).into_iter().for_each(|grant| refund(*grant));
        }
    }

    /// All that can be sent now. `spare` is an empty buffer.
    pub fn take_output(&mut self, spare: Vec<u8>) -> Run {
        self.run();
        let bytes = std::mem::replace(&mut self.pipe.0.borrow_mut().unsent, spare);
        Run { bytes, grants: std::mem::take(&mut self.grants) }
    }

    pub fn has_calls(&self) -> bool {
        !self.desk.0.borrow().calls.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.connection.is_none()
    }

    pub fn owes_nothing(&self) -> bool {
        self.waiting.is_empty() && !self.has_calls()
    }

    /// It stops taking bytes while its peer takes none.
    pub fn has_room(&self) -> bool {
        self.pipe.0.borrow().received.len() < limits::UNSENT_BYTES
    }

    pub fn kept_bytes(&self) -> usize {
        let bodies: usize = self.desk.0.borrow().bodies.iter().map(|(_, (_, bytes))| bytes.capacity()).sum();
        bodies + self.pipe.0.borrow().received.capacity()
    }

    /// When the oldest request that is still arriving began.
    pub fn unfinished_since(&self) -> Option<Instant> {
        self.desk.0.borrow().bodies.iter().map(|(_, (since, _))| *since).min()
    }
}
