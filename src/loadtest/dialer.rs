//! Opens connections without blocking, a few at a time.
//!
//! A socket is handed over only once it is connected, so that no request waits on a handshake while another
//! connection is free.

use std::{
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use socket2::{Domain, Socket, Type};

use crate::limits;

/// The pause after a failed attempt, so that a server that is down does not get a storm of them.
const BACKOFF: Duration = Duration::from_millis(50);

/// Makes non-blocking connection attempts to one address.
pub struct Dialer {
    address: SocketAddr,
    /// The attempts in progress, each with the time at which it began.
    pending: Vec<(Socket, Instant)>,
    backoff_until: Instant,
}

impl Dialer {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, pending: Vec::new(), backoff_until: Instant::now() }
    }

    /// Holds off new attempts for `BACKOFF`.
    pub fn back_off(&mut self, now: Instant) {
        self.backoff_until = now + BACKOFF;
    }

    /// Starts attempts for `wanted` more connections, at most `limits::LOAD_DIALS` at once. Returns those that have
    /// succeeded or failed.
    pub fn advance(&mut self, wanted: usize, now: Instant) -> Vec<io::Result<OwnedFd>> {
        let mut ended = Vec::new();
        while self.pending.len() < wanted.min(limits::LOAD_DIALS) && now >= self.backoff_until && ended.is_empty() {
            match self.dial() {
                Ok(socket) => self.pending.push((socket, now)),
                Err(error) => ended.push(Err(error)),
            }
        }
        let mut polled: Vec<_> = self.pending.iter().map(|(socket, _)| PollFd::new(socket, PollFlags::OUT)).collect();
        // If a signal interrupts the poll, no socket counts as ready until the next call.
        let _ = poll(&mut polled, Some(&Timespec::default()));
        let are_ready: Vec<bool> = polled.iter().map(|socket| !socket.revents().is_empty()).collect();
        for ((socket, began), is_ready) in std::mem::take(&mut self.pending).into_iter().zip(are_ready) {
            if is_ready {
                ended.push(socket.take_error().and_then(|error| error.map_or(Ok(socket.into()), Err)));
            } else if now - began > limits::LOAD_CONNECT_TIME {
                ended.push(Err(io::ErrorKind::TimedOut.into()));
            } else {
                self.pending.push((socket, began));
            }
        }
        if ended.iter().any(Result::is_err) {
            self.back_off(now);
        }
        ended
    }

    fn dial(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&self.address.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }
}

/// Returns advice for a failure to connect, if its cause is on this machine.
pub fn local_remedy(error: &io::Error) -> Option<&'static str> {
    match Errno::from_io_error(error)? {
        Errno::MFILE | Errno::NFILE => Some("it ran out of open files; raise `ulimit -n` and fs.file-max"),
        Errno::ADDRNOTAVAIL => Some("it ran out of local ports; widen net.ipv4.ip_local_port_range"),
        _ => None,
    }
}
