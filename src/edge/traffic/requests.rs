//! Gives HTTP/2 requests to the handlers, and passes the handlers' replies to their connections or streams.

use super::Traffic;
use crate::{
    edge::{
        handlers::{BidReply, Dispatched},
        http::{Headers, Method, Persistence, Reply, Request, Style},
        layers::{H2Request, Responder},
    },
    net::Key,
};

/// Where a reply goes.
pub(super) enum ReplyTarget {
    Outbox(Persistence),
    Stream(Responder),
}

impl Traffic {
    /// Gives an HTTP/2 request to the handlers, and sends its reply if that is ready at once.
    pub(super) fn dispatch_http2(&mut self, key: Key, H2Request { head, body, responder }: H2Request) {
        if self.handlers.is_batch_full() {
            self.flush_batch();
        }
        let Some(connection) = &self.connections[key] else { return };
        let method = Method::from_name(head.method.as_str());
        let dispatched = match body {
            Ok(body) => {
                let request = Request {
                    method,
                    path: head.uri.path(),
                    query: head.uri.query().unwrap_or_default(),
                    body: (!body.is_empty()).then_some(&body[..]),
                    headers: Headers::Http2(&head.headers),
                };
                self.handlers.handle(&request, &connection.client, &self.round)
            }
            Err(refusal) => Dispatched::Replied(self.handlers.refuse(refusal)),
        };
        match dispatched {
            Dispatched::Batched => self.batch_targets.push(ReplyTarget::Stream(responder)),
            Dispatched::Replied(mut reply) => {
                if method == Method::Head {
                    reply.body = Default::default();
                }
                responder.send(reply, None);
            }
        }
    }

    /// Appends an HTTP/1 reply that is ready at once. The batch is flushed first, so that replies stay in order.
    pub(super) fn write_direct_reply(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.flush_batch();
        if let Some(connection) = &mut self.connections[key] {
            write(connection.outbox.end(&mut self.spares));
        }
    }

    /// Has the handlers decide their batch, and gives each reply or pending request to its connection.
    pub(super) fn flush_batch(&mut self) {
        if self.batch_targets.is_empty() {
            return;
        }
        let mut targets = self.batch_targets.drain(..);
        self.handlers.decide_batch(&self.round, |key, reply, is_json| {
            let Some(target) = targets.next() else { return };
            let Some(connection) = &mut self.connections[key] else { return };
            match (target, reply) {
                (ReplyTarget::Outbox(persistence), BidReply::Ready(body, grant)) => {
                    connection.outbox.add(body, grant, Style { persistence, is_json }, &mut self.spares);
                }
                (ReplyTarget::Outbox(persistence), BidReply::Pending(pending_request)) => {
                    connection.outbox.add_waiting(pending_request, Style { persistence, is_json });
                }
                (ReplyTarget::Stream(responder), BidReply::Ready(body, grant)) => {
                    responder.send(Reply::ok(body.to_vec().into(), is_json), grant);
                }
                (ReplyTarget::Stream(responder), BidReply::Pending(pending_request)) => {
                    if let Some(http2) = connection.wire.layers().and_then(|layers| layers.http2.as_mut()) {
                        http2.wait_for(pending_request, responder, is_json);
                    }
                }
            }
        });
    }
}
