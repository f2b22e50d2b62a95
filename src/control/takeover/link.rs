//! The Unix socket between the two servers of a takeover. Each message may carry any number of bytes and open sockets.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::{
    cmsg_space,
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
        recvmsg, sendmsg,
    },
};

use super::Message;

/// The most file descriptors that the kernel passes in one `sendmsg` call.
pub const SOCKETS_PER_CALL: usize = 253;

/// A connection to the other server of a takeover.
pub struct Link {
    stream: UnixStream,
    /// The other server's process id, or 0 if it is in another PID namespace.
    pub peer: u32,
}

/// A received message, with the bytes and sockets that came with it.
pub struct Frame {
    pub message: Message,
    pub bytes: Vec<u8>,
    pub sockets: Vec<OwnedFd>,
}

impl Link {
    /// Wraps the stream, and fails unless the other side runs as our own user: anyone on the host can connect to an
    /// abstract name, or listen on it.
    pub fn new(stream: UnixStream) -> Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes. rustix's own call cannot give a process id of 0.
        unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut length,
            )
        };
        let theirs = peer.uid;
        let ours = rustix::process::geteuid().as_raw();
        ensure!(theirs == ours, "the other server runs as user {theirs} and this one as {ours}; they must be the same");
        Ok(Self { stream, peer: peer.pid as u32 })
    }

    pub fn set_timeout(&self, time: Duration) -> Result<()> {
        self.stream.set_read_timeout(Some(time))?;
        Ok(self.stream.set_write_timeout(Some(time))?)
    }

    /// Starts a thread that calls `callback` when the other side closes the connection.
    pub fn on_hangup(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        let stream = self.stream.try_clone()?;
        thread::Builder::new().name("takeover".into()).spawn(move || {
            if retry_on_intr(|| poll(&mut [PollFd::new(&stream, PollFlags::RDHUP)], None)).is_ok() {
                callback();
            }
        })?;
        Ok(())
    }

    /// Shuts down the reading side. What has been sent can still be received, but the other side's further sends fail.
    pub fn stop_listening(&self) {
        let _ = self.stream.shutdown(Shutdown::Read);
    }

    /// Sends a message that has no bytes or sockets.
    pub fn send_message(&self, message: Message) -> Result<()> {
        self.send(message, &[], &[])
    }

    pub fn send(&self, message: Message, bytes: &[u8], sockets: &[BorrowedFd]) -> Result<()> {
        let json = serde_json::to_vec(&message)?;
        let lengths = [json.len(), bytes.len(), sockets.len()].map(|length| (length as u32).to_be_bytes());
        (&self.stream).write_all(&[lengths.as_flattened(), &json, bytes].concat()).map_err(describe_error)?;
        for sockets in sockets.chunks(SOCKETS_PER_CALL) {
            let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(SOCKETS_PER_CALL))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(sockets));
            retry_on_intr(|| sendmsg(&self.stream, &[IoSlice::new(&[0])], &mut rights, SendFlags::NOSIGNAL))
                .map_err(|error| describe_error(error.into()))?;
        }
        Ok(())
    }

    pub fn receive(&self) -> Result<Frame> {
        let mut lengths = [[0; 4]; 3];
        (&self.stream).read_exact(lengths.as_flattened_mut()).map_err(describe_error)?;
        let [json_length, length, count] = lengths.map(|length| u32::from_be_bytes(length) as usize);
        let mut json = vec![0; json_length];
        let mut bytes = vec![0; length];
        let mut sockets = Vec::new();
        [&mut json, &mut bytes]
            .into_iter()
            .try_for_each(|part| (&self.stream).read_exact(part))
            .map_err(describe_error)?;
        for _ in 0..count.div_ceil(SOCKETS_PER_CALL) {
            let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(SOCKETS_PER_CALL))];
            let mut rights = RecvAncillaryBuffer::new(&mut space);
            retry_on_intr(|| {
                recvmsg(&self.stream, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
            })
            .map_err(|error| describe_error(error.into()))?;
            for message in rights.drain() {
                if let RecvAncillaryMessage::ScmRights(received) = message {
                    sockets.extend(received);
                }
            }
        }
        ensure!(sockets.len() == count, "not all of the sockets arrived; is the limit on open files too low?");
        Ok(Frame { message: serde_json::from_slice(&json)?, bytes, sockets })
    }

    /// Receives the next message, and fails unless `is_expected` accepts it.
    pub fn expect(&self, is_expected: impl Fn(&Message) -> bool) -> Result<Message> {
        match self.receive()?.message {
            message if is_expected(&message) => Ok(message),
            message => bail!("the other server sent {message:?} out of turn"),
        }
    }
}

/// Rewords a timeout or a closed connection for the operator.
fn describe_error(error: io::Error) -> anyhow::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof, WouldBlock};
    match error.kind() {
        WouldBlock => anyhow!("the other server has stopped answering"),
        BrokenPipe | ConnectionReset | UnexpectedEof => anyhow!("the other server has ended or given up; see its log"),
        _ => error.into(),
    }
}
