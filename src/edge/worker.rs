//! One worker's thread: it waits for its sockets, hands a round of events to its traffic, and waits again.

use std::{
    io,
    net::TcpListener,
    os::unix::net::UnixStream,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{Shared, traffic::Traffic};
use crate::{
    limits,
    net::{Driver, Event, Key, Shutdown, Sockets},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// On some kernels a receive misses a shutdown that comes together with bytes, so it is repeated.
const STOPPING_SWEEP_INTERVAL: Duration = Duration::from_millis(10);
/// An accept that fails for want of descriptors would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
/// So that a flood of new connections does not hold up the open ones.
const ACCEPTS_PER_ROUND: usize = 64;

pub struct Worker {
    shared: Arc<Shared>,
    /// Before the listener, which must outlive it.
    sockets: Sockets,
    listener: TcpListener,
    /// It only has to end the wait. Answers, a new snapshot and the order to stop are looked for in every round.
    bell: Key,
    traffic: Traffic,
    load: Load,
    next_sweep: Instant,
    accept_again_at: Option<Instant>,
    stop_by: Option<Instant>,
}

impl Worker {
    /// Call on the worker's own thread.
    pub fn new(
        number: usize,
        shared: Arc<Shared>,
        listener: TcpListener,
        bell: UnixStream,
    ) -> io::Result<(Self, Driver)> {
        let ((mut sockets, driver), now) = (Sockets::new()?, Instant::now());
        listener.set_nonblocking(true)?;
        sockets.watch(&listener)?;
        let worker = Self {
            bell: sockets.add(bell.into()),
            traffic: Traffic::new(shared.clone(), number, now),
            shared,
            sockets,
            listener,
            load: Load { since: now, reads: 0, is_high: false },
            next_sweep: now + SWEEP_INTERVAL,
            accept_again_at: None,
            stop_by: None,
        };
        Ok((worker, driver))
    }

    /// Returns once the server has been told to stop, and what had arrived is answered.
    pub fn run(mut self) -> io::Result<()> {
        let (mut events, mut now) = (Vec::new(), Instant::now());
        while !self.is_finished(now) {
            let timeout = self.next_duty(now).saturating_duration_since(now);
            self.sockets.wait(timeout, self.load.is_high, &mut events)?;
            now = Instant::now();
            self.traffic.start_round(now);
            for event in events.drain(..) {
                self.handle(event, now)?;
            }
            self.keep_house(now)?;
            self.traffic.end_round(&mut self.sockets, || {
                now = Instant::now();
                now
            });
        }
        // Carries out the last closes.
        self.sockets.wait(Duration::ZERO, false, &mut events)
    }

    fn is_finished(&self, now: Instant) -> bool {
        self.stop_by.is_some_and(|limit| now >= limit || (self.traffic.open() == 0 && !self.traffic.bidder.is_busy()))
    }

    fn next_duty(&self, now: Instant) -> Instant {
        let at_once = self.traffic.is_behind().then_some(now);
        let duties = [at_once, self.traffic.bidder.next_tick(), self.accept_again_at, self.stop_by];
        duties.into_iter().flatten().fold(self.next_sweep, Instant::min)
    }

    fn handle(&mut self, event: Event, now: Instant) -> io::Result<()> {
        match event {
            Event::Received(key, _) if key == self.bell => {}
            Event::Received(key, chunk) => {
                self.load.reads += 1;
                self.traffic.receive(key, self.sockets.bytes(chunk));
            }
            Event::Sent(key, bytes, length) => self.traffic.sent(key, bytes, length),
            Event::Ended(key, ending) => self.traffic.peer_finished(key, ending.is_err()),
            Event::Acceptable => self.accept(now)?,
        }
        Ok(())
    }

    fn accept(&mut self, now: Instant) -> io::Result<()> {
        if self.stop_by.is_some() {
            return Ok(());
        }
        for _ in 0..ACCEPTS_PER_ROUND {
            match (self.traffic.open() < limits::CONNECTIONS_PER_WORKER).then(|| self.listener.accept()) {
                Some(Ok((stream, _))) => {
                    self.traffic.figures().connections_accepted.add(1);
                    self.traffic.add(self.sockets.add(stream.into()));
                }
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => break,
                Some(Err(_)) | None => {
                    self.traffic.figures().accept_errors.add(1);
                    self.accept_again_at = Some(now + ACCEPT_PAUSE);
                    return Ok(());
                }
            }
        }
        self.sockets.watch(&self.listener)
    }

    fn keep_house(&mut self, now: Instant) -> io::Result<()> {
        self.load.update(now, self.traffic.open());
        if self.accept_again_at.take_if(|time| now >= *time).is_some() {
            self.sockets.watch(&self.listener)?;
        }
        if self.stop_by.is_none() && self.shared.stopping.load(Relaxed) {
            self.stop_by = Some(now + limits::STOP_WAIT);
            let _ = rustix::net::shutdown(&self.listener, Shutdown::Read);
            self.next_sweep = now;
        }
        if now >= self.next_sweep {
            self.next_sweep = now + if self.stop_by.is_some() { STOPPING_SWEEP_INTERVAL } else { SWEEP_INTERVAL };
            self.traffic.sweep(&self.sockets);
            if self.stop_by.is_some() {
                self.traffic.stop_reading(&self.sockets);
            }
        }
        Ok(())
    }
}

/// Whether requests come quickly enough for a wait to gather several.
struct Load {
    since: Instant,
    reads: u32,
    is_high: bool,
}

impl Load {
    const SPAN: Duration = Duration::from_millis(2);
    const LONGEST_GAP: Duration = Duration::from_micros(100);
    /// A few clients that each wait for their reply would only be slowed down.
    const LEAST_CONNECTIONS: usize = 64;

    fn update(&mut self, now: Instant, connections: usize) {
        let span = now - self.since;
        if span >= Self::SPAN {
            let is_high = connections >= Self::LEAST_CONNECTIONS && Self::LONGEST_GAP * self.reads >= span;
            *self = Self { since: now, reads: 0, is_high };
        }
    }
}
