//! A socket as hyper wants one, made of two buffers that the worker fills and empties.
//!
//! It keeps no waker: the worker polls the connection after it has touched either buffer.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::limits;

#[derive(Default)]
pub struct Buffers {
    pub received: VecDeque<u8>,
    pub unsent: Vec<u8>,
}

/// A handle to the buffers. hyper reads and writes through one clone, and the worker through another.
#[derive(Clone, Default)]
pub struct Pipe(pub Rc<RefCell<Buffers>>);

impl Read for Pipe {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, mut into: ReadBufCursor) -> Poll<io::Result<()>> {
        let received = &mut self.0.borrow_mut().received;
        if received.is_empty() {
            received.shrink_to(limits::RECEIVE_BUFFER_BYTES);
            return Poll::Pending;
        }
        let length = received.as_slices().0.len().min(into.remaining());
        into.put_slice(&received.as_slices().0[..length]);
        received.drain(..length);
        Poll::Ready(Ok(()))
    }
}

impl Write for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let unsent = &mut self.0.borrow_mut().unsent;
        if unsent.len() >= limits::UNSENT_BYTES {
            return Poll::Pending;
        }
        unsent.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
