//! The request and reply types of every version of HTTP, and HTTP/1.1 framing over httparse. This module does no I/O
//! and no routing.

mod chunked;
mod framer;
mod head;
mod reply;
mod request;

pub use framer::{Event, Framer};
pub use head::Persistence;
pub use reply::{CONTINUE, ErrorStatus, Reply, RequestError, STATUSES, Style, write_ok};
pub use request::{Headers, Method, Request};

#[cfg(test)]
mod tests;
