//! One worker's thread: its listener, and the small tasks that keep its connections and deadlines moving.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io,
    os::unix::net::UnixStream,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc::Sender},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use monoio::{
    io::AsyncReadRent,
    net::TcpListener,
    time::{sleep, sleep_until},
};
use rustix::net::Shutdown;
use slab::Slab;

use super::{
    Driver, Figures, Shared,
    bidder::Bidder,
    caps::Grant,
    connection::{self, Connection},
    driver,
    signal::Signal,
};
use crate::{limits, store::Inbox};

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// An accept that fails for want of descriptors would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
/// Under io_uring one task accepts one connection a round, so there are this many. Under epoll one task would
/// accept a whole flood without a wait, so it yields after this many.
const ACCEPTS_PER_TURN: u64 = 16;

pub struct Worker {
    shared: Arc<Shared>,
    number: usize,
    pub channel_names: Vec<String>,
    pub bidder: RefCell<Bidder>,
    pub reply_buffer: RefCell<Vec<u8>>,
    pub reads_can_starve: bool,
    connections: RefCell<Slab<Rc<Connection>>>,
    /// A round is all the tasks that one wait for I/O made ready.
    in_round: Cell<bool>,
    recent_time: Cell<Instant>,
    round_end: Signal,
    wheel_armed: Signal,
    yielded: RefCell<Vec<Waker>>,
}

/// Reports on `started` once the worker accepts connections, and returns when it has stopped.
pub fn run(
    number: usize,
    shared: Arc<Shared>,
    listener: std::net::TcpListener,
    inbox: Arc<Inbox>,
    bell: UnixStream,
    started: Sender<io::Result<Driver>>,
) {
    // Just before monoio's timer takes its own origin, so that its rounding up to a tick lands on ours.
    let origin = Instant::now();
    let outcome = driver::build().and_then(|(mut runtime, driver)| {
        let on_epoll = driver != Driver::IoUring;
        let worker = Rc::new(Worker {
            channel_names: shared.settings.channels.iter().map(|channel| channel.name.clone()).collect(),
            bidder: RefCell::new(Bidder::new(shared.clone(), number, inbox, origin)),
            shared,
            number,
            reply_buffer: RefCell::default(),
            reads_can_starve: on_epoll,
            connections: RefCell::default(),
            in_round: Cell::new(false),
            recent_time: Cell::new(origin),
            round_end: Signal::default(),
            wheel_armed: Signal::default(),
            yielded: RefCell::default(),
        });
        listener.set_nonblocking(on_epoll)?;
        bell.set_nonblocking(on_epoll)?;
        let outcome = runtime.block_on(async {
            let accepting = Rc::new(TcpListener::from_std(listener.try_clone()?)?);
            for _ in 0..if on_epoll { 1 } else { ACCEPTS_PER_TURN } {
                monoio::spawn(worker.clone().accept(accepting.clone()));
            }
            monoio::spawn(worker.clone().hear_answers(monoio::net::UnixStream::from_std(bell)?));
            monoio::spawn(worker.clone().end_rounds());
            monoio::spawn(worker.clone().tick());
            let _ = started.send(Ok(driver));
            worker.keep_house().await;
            worker.drain(&listener).await;
            Ok(())
        });
        // The kernel still has buffers of its tasks, and the process is about to end.
        std::mem::forget(runtime);
        outcome
    });
    if let Err(error) = outcome {
        let _ = started.send(Err(error));
    }
}

impl Worker {
    pub fn figures(&self) -> &Figures {
        self.shared.figures.of(self.number)
    }

    /// The arrival time of what was just read. Its bytes were there when the round began, however many other
    /// connections were served first.
    pub fn round_start(&self) -> Instant {
        if !self.in_round.replace(true) {
            self.recent_time.set(Instant::now());
            self.bidder.borrow_mut().start_round(self.recent_time.get());
            self.round_end.raise();
        }
        self.recent_time.get()
    }

    /// At most one housekeeping interval old.
    pub fn recent_time(&self) -> Instant {
        self.recent_time.get()
    }

    pub fn refund(&self, grant: Grant) {
        self.bidder.borrow_mut().refund(grant);
        self.round_end.raise();
    }

    /// For a task that has made requests wait other than straight after a read.
    pub fn end_round_soon(&self) {
        self.round_end.raise();
    }

    /// A task that wakes itself goes to the front of monoio's queue, so another must do it.
    pub async fn let_others_run(&self) {
        let mut has_yielded = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            self.yielded.borrow_mut().push(context.waker().clone());
            self.round_end.raise();
            Poll::Pending
        })
        .await;
    }

    pub fn add_connection(&self, connection: Rc<Connection>) -> usize {
        self.figures().connections_open.add(1);
        self.connections.borrow_mut().insert(connection)
    }

    pub fn remove_connection(&self, key: usize) {
        let mut connections = self.connections.borrow_mut();
        connections.try_remove(key);
        self.figures().connections_open.set(connections.len() as u64);
    }

    async fn accept(self: Rc<Self>, listener: Rc<TcpListener>) {
        while !self.shared.stopping.load(Relaxed) {
            let has_room = self.connections.borrow().len() < limits::CONNECTIONS_PER_WORKER;
            let accepted = if has_room { listener.accept().await.ok() } else { None };
            let Some((stream, _)) = accepted else {
                self.figures().accept_errors.add(1);
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            self.figures().connections_accepted.add(1);
            monoio::spawn(connection::serve(self.clone(), stream));
            if self.reads_can_starve && self.figures().connections_accepted.get().is_multiple_of(ACCEPTS_PER_TURN) {
                self.let_others_run().await;
            }
        }
    }

    async fn hear_answers(self: Rc<Self>, mut bell: monoio::net::UnixStream) {
        let mut rings = Vec::with_capacity(64);
        while let (Ok(1..), returned) = bell.read(rings).await {
            rings = returned;
            self.catch_up();
        }
    }

    async fn end_rounds(self: Rc<Self>) {
        loop {
            self.round_end.wait().await;
            self.in_round.set(false);
            if self.bidder.borrow().is_busy() {
                self.catch_up();
            }
            self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }

    /// Turns the wheel when no request does. It sleeps for good while nothing waits.
    async fn tick(self: Rc<Self>) {
        loop {
            let next_tick = self.bidder.borrow().next_tick();
            match next_tick {
                Some(tick) => {
                    sleep_until(tick.into()).await;
                    self.catch_up();
                }
                None => self.wheel_armed.wait().await,
            }
        }
    }

    fn catch_up(&self) {
        let (mut bidder, now) = (self.bidder.borrow_mut(), Instant::now());
        bidder.catch_up(now);
        bidder.wake_shards(now);
        if bidder.next_tick().is_some() {
            self.wheel_armed.raise();
        }
    }

    /// Closes connections that have run out of time, until the server is told to stop.
    async fn keep_house(&self) {
        let mut next_sweep = Instant::now();
        while !self.shared.stopping.load(Relaxed) {
            sleep(HOUSEKEEPING_INTERVAL).await;
            let now = self.round_start();
            if now >= next_sweep {
                next_sweep = now + SWEEP_INTERVAL;
                for (_, connection) in self.connections.borrow().iter().filter(|(_, c)| c.is_overdue(now)) {
                    connection.shut_down(Shutdown::Both);
                    self.figures().connections_timed_out.add(1);
                }
            }
        }
    }

    async fn drain(&self, listener: &std::net::TcpListener) {
        let _ = rustix::net::shutdown(listener, Shutdown::Read);
        let give_up = Instant::now() + limits::STOP_WAIT;
        while Instant::now() < give_up && (!self.connections.borrow().is_empty() || self.bidder.borrow().is_busy()) {
            // Readers still get what has arrived, and then the end of the stream.
            self.connections.borrow().iter().for_each(|(_, connection)| connection.shut_down(Shutdown::Read));
            sleep(Duration::from_millis(10)).await;
        }
    }
}
