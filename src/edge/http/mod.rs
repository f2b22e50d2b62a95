//! HTTP/1.1 framing over httparse. No I/O: bytes in, requests out.

mod chunked;
mod framer;
mod head;
mod reply;

pub use framer::{Event, Framer};
pub use head::{Persistence, Route, route};
pub use reply::{CONTINUE, Refusal, Reply, STATUSES, Style, write_ok};

#[cfg(test)]
mod tests;
