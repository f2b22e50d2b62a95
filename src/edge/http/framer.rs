//! Cuts a connection's bytes into requests, wherever the reads happen to split them.

use std::borrow::Cow;

use super::{
    Refusal,
    chunked::Chunks,
    head::{Head, Route},
};
use crate::limits;

/// What the framer has found in the input.
#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    /// A whole request, with its body or with the text that its route takes in place of one.
    Request(Head, Cow<'a, [u8]>),
    /// The client waits for `100 Continue` before it sends the body.
    Continue,
}

/// The state of HTTP/1 parsing on one connection, between reads.
#[derive(Default)]
pub struct Framer {
    /// The request whose body is awaited.
    head: Option<Head>,
    chunks: Option<(Chunks, Vec<u8>)>,
    /// How many bytes of an unfinished head have already been searched for its end.
    examined: usize,
    /// The `Authorization` header of the latest request.
    pub authorization: Option<Box<[u8]>>,
}

impl Framer {
    /// Takes the next event off the front of `input`. After `None`, call again with what is left and more.
    /// After an error nothing more can be framed, and the connection must close.
    pub fn next<'a>(&mut self, input: &mut &'a [u8], channels: &[String]) -> Result<Option<Event<'a>>, Refusal> {
        let (head, is_new) = match self.head {
            Some(head) => (head, false),
            None => match self.take_head(input, channels)? {
                Some((head, text)) if matches!(head.route, Ok(Route::Track(..) | Route::Sync)) => {
                    return Ok(Some(Event::Request(head, text.into())));
                }
                Some((head, _)) => (head, true),
                None => return Ok(None),
            },
        };
        let body = match head.body_bytes {
            Some(length) => input.split_off(..length).map(Cow::Borrowed),
            None => {
                let (chunks, body) = self.chunks.get_or_insert((Chunks::Size, Vec::new()));
                let complete = chunks.advance(input, body)?;
                self.chunks.take_if(|_| complete).map(|(_, body)| Cow::Owned(body))
            }
        };
        self.head = body.is_none().then_some(head);
        Ok(match body {
            Some(body) => Some(Event::Request(head, body)),
            None => (is_new && head.expects_continue).then_some(Event::Continue),
        })
    }

    /// Returns the memory used by the chunked body so far and by the `Authorization` header.
    pub fn gathered_bytes(&self) -> usize {
        self.chunks.as_ref().map_or(0, |(_, body)| body.capacity())
            + self.authorization.as_ref().map_or(0, |header| header.len())
    }

    pub fn is_within_a_request(&self) -> bool {
        self.head.is_some() || self.examined > 0
    }

    /// Takes a whole head off the front of `input`. Also returns the text that replaces the body of a GET: the whole
    /// head for a sync call, and otherwise the query string.
    fn take_head<'a>(
        &mut self,
        input: &mut &'a [u8],
        channels: &[String],
    ) -> Result<Option<(Head, &'a [u8])>, Refusal> {
        // Some clients end a body with a line break that its length leaves out.
        while self.examined == 0
            && let [b'\r' | b'\n', rest @ ..] = *input
        {
            *input = rest;
        }
        // A head ends with a line, so one that trickles in is not parsed over again for every byte.
        let examined = std::mem::replace(&mut self.examined, input.len());
        let new_bytes = input.get(examined..).unwrap_or_default();
        if new_bytes.is_empty() || (examined > 0 && input.len() < limits::HEAD_BYTES && !new_bytes.contains(&b'\n')) {
            return Ok(None);
        }
        Ok(Head::parse(input, channels, &mut self.authorization)?.map(|(head, length, query)| {
            let text = if matches!(head.route, Ok(Route::Sync)) { &input[..length] } else { query.as_bytes() };
            self.examined = 0;
            *input = &input[length..];
            (head, text)
        }))
    }
}
