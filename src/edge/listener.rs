//! Binds addresses so that a second server cannot share them by mistake.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::{linux::net::SocketAddrExt, unix::net},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use socket2::{Domain, SockRef, Socket, Type};

use crate::limits;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

fn bind(address: SocketAddr, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(shared)?;
    // Accepted sockets inherit this option.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: Socket) -> io::Result<TcpListener> {
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Retries `attempt` for up to `START_WAIT` while the address is in use, since a server that was just stopped may need
/// a moment to release it.
fn retry_while_in_use<T>(address: SocketAddr, attempt: impl Fn() -> io::Result<T>) -> Result<T> {
    let deadline = Instant::now() + limits::START_WAIT;
    loop {
        match attempt() {
            Ok(bound) => return Ok(bound),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                return Err(anyhow!("cannot listen on {address}: {error}"));
            }
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            Err(_) => {
                return Err(anyhow!(
                    "address {address} is already in use; stop what listens there, or change `listen`. A running \
                     rta-edge is replaced with `serve --takeover`"
                ));
            }
        }
    }
}

/// Returns a listener that does not share its address with any other.
pub fn bind_exclusive(address: SocketAddr) -> Result<TcpListener> {
    retry_while_in_use(address, || listen(bind(address, false)?))
}

/// Returns an error if the address cannot be bound.
pub fn check_free(address: SocketAddr) -> Result<()> {
    retry_while_in_use(address, || bind(address, false).map(drop))
}

/// Returns `count` listeners on one address, one for each worker. The kernel spreads connections among them.
pub fn bind_shared(address: SocketAddr, count: usize) -> Result<Vec<TcpListener>> {
    retry_while_in_use(address, || {
        // SO_REUSEPORT would admit us beside another server, so first see that a plain bind works. Holding the
        // abstract name keeps a server that starts at the same moment out of the gap between the two steps.
        let name = net::SocketAddr::from_abstract_name(format!("rta-edge/binding/{}", address.port()))?;
        let _lock = net::UnixListener::bind_addr(&name)?;
        bind(address, false)?;
        (0..count).map(|_| listen(bind(address, true)?)).collect()
    })
}

/// Adds to a predecessor's listeners until there is one for each worker. None is ever dropped, since closing one resets
/// the connections that wait in it. The added ones get no connections until `listen_on_all`.
pub fn extend_inherited_listeners(
    mut listeners: Vec<TcpListener>,
    address: SocketAddr,
    count: usize,
) -> Result<Vec<TcpListener>> {
    while listeners.len() < count {
        listeners.push(retry_while_in_use(address, || bind(address, true))?.into());
    }
    Ok(listeners)
}

/// Starts listening on every socket, including those that `extend_inherited_listeners` added.
pub fn listen_on_all(listeners: &[Arc<TcpListener>]) {
    for error in listeners.iter().filter_map(|listener| SockRef::from(listener).listen(BACKLOG).err()) {
        tracing::error!("a worker cannot listen, and gets no new connections: {error}");
    }
}
