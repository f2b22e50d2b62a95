//! Dispatches whole requests, of either version of HTTP, to their handlers, and passes the replies to their
//! connections.

use hyper::header::{AUTHORIZATION, COOKIE};

use super::{DECIDED_TOGETHER, Traffic};
use crate::{
    edge::{
        bidder::{Arrival, Handled},
        http::{self, Persistence, Refusal, Reply, Route, Style},
        layers::{Call, Responder},
        sync, tracking,
    },
    net::Key,
};

/// Where a reply goes.
pub(super) enum ReplyTarget {
    Outbox(Persistence),
    Stream(Responder),
}

/// A whole request whose route is known, in the same form for HTTP/1 and HTTP/2.
pub(super) struct RoutedRequest<'a> {
    pub route: Result<Route, Refusal>,
    /// The body, or what the route takes in its place.
    pub text: &'a [u8],
    pub authorization: Option<&'a [u8]>,
    pub takes_reply_body: bool,
}

impl Traffic {
    /// Adds a bid request to the undecided batch. Answers any other request at once.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        key: Key,
        RoutedRequest { route, text, authorization, takes_reply_body }: RoutedRequest,
        to: ReplyTarget,
    ) {
        let is_denied =
            |channel| self.connections[key].as_ref().is_some_and(|it| it.denied_channels.contains(&channel));
        let reply = match route {
            Ok(Route::Bid(channel)) if is_denied(channel) => Err(Refusal::NotAllowed),
            Ok(Route::Bid(channel)) => {
                let (arrival, _) = self.undecided.push_mut((Arrival::new(key, channel), to));
                return self.bidder.read(arrival, text, authorization);
            }
            Ok(Route::Track(channel, kind)) => {
                let result = tracking::handle(
                    &self.shared.store.tracker,
                    self.bidder.snapshot(),
                    channel,
                    kind,
                    text,
                    self.round,
                );
                self.shared.channel_metrics[channel].of(self.worker).tracking_calls[result as usize].add(1);
                Ok(Reply::ok(result.body().as_bytes().into(), false))
            }
            Ok(Route::Sync) => sync::handle(&self.shared, self.worker, self.bidder.snapshot(), text, self.round),
            Err(refusal) => Err(refusal),
        };
        let mut reply = reply.unwrap_or_else(|refusal| {
            self.metrics().http_errors[refusal.status()].add(1);
            refusal.reply()
        });
        match to {
            ReplyTarget::Outbox(persistence) => {
                self.write_direct_reply(key, |out| reply.write(persistence, takes_reply_body, out))
            }
            ReplyTarget::Stream(responder) => {
                if !takes_reply_body {
                    reply.body = Default::default();
                }
                responder.send(reply, None);
            }
        }
    }

    /// Routes and dispatches an HTTP/2 request. A sync call is rewritten as an HTTP/1 head, which its handler parses.
    pub(super) fn dispatch_http2(&mut self, key: Key, Call { head, body, responder }: Call) {
        if self.undecided.len() == DECIDED_TOGETHER {
            self.decide();
        }
        let route =
            |body: &Vec<u8>| http::route(head.method.as_str(), head.uri.path(), body.is_empty(), &self.channel_names);
        let route = body.as_ref().map_err(|refusal| *refusal).and_then(route);
        let mut body = body.unwrap_or_default();
        match route {
            Ok(Route::Track(..)) => body.extend(head.uri.query().unwrap_or_default().bytes()),
            Ok(Route::Sync) => {
                let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
                let cookies = head.headers.get_all(COOKIE).iter().flat_map(|cookie| [cookie.as_bytes(), b";"]);
                let start = [b"GET ", target.as_bytes(), b" HTTP/1.1\r\nCookie: "];
                body.extend(start.into_iter().chain(cookies).chain([&b"\r\n\r\n"[..]]).flatten());
            }
            _ => {}
        }
        let authorization = head.headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        let request = RoutedRequest { route, text: &body, authorization, takes_reply_body: head.method != "HEAD" };
        self.dispatch(key, request, ReplyTarget::Stream(responder));
    }

    /// Appends a reply that needs no decision. The batch is decided first, so that replies stay in order.
    pub(super) fn write_direct_reply(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.decide();
        if let Some(connection) = &mut self.connections[key] {
            write(connection.outbox.end(&mut self.spares));
        }
    }

    /// Decides the batch of bid requests, and gives each reply or pending request to its connection.
    pub(super) fn decide(&mut self) {
        if self.undecided.is_empty() {
            return;
        }
        self.undecided.iter().for_each(|(arrival, _)| self.bidder.prefetch(arrival));
        for (arrival, to) in &mut self.undecided {
            let Some(connection) = &mut self.connections[arrival.connection] else { continue };
            self.reply.clear();
            let handled = self.bidder.handle(arrival, self.round.arrival(), &mut self.reply);
            if let Handled::Answered(_) = handled {
                self.answered.push(arrival.channel);
            }
            let is_json = self.shared.settings.channels[arrival.channel].rules.is_json;
            match (std::mem::replace(to, ReplyTarget::Outbox(Persistence::Close)), handled) {
                (ReplyTarget::Outbox(persistence), Handled::Answered(grant)) => {
                    connection.outbox.add(&self.reply, grant, Style { persistence, is_json }, &mut self.spares);
                }
                (ReplyTarget::Outbox(persistence), Handled::Waiting(pending_request)) => {
                    connection.outbox.add_waiting(pending_request, Style { persistence, is_json });
                }
                (ReplyTarget::Stream(to), Handled::Answered(grant)) => {
                    to.send(Reply::ok(self.reply.clone().into(), is_json), grant)
                }
                (ReplyTarget::Stream(to), Handled::Waiting(pending_request)) => {
                    if let Some(http2) = connection.wire.layers().and_then(|layers| layers.http2.as_mut()) {
                        http2.wait_for(pending_request, to, is_json);
                    }
                }
            }
        }
        self.undecided.clear();
    }
}
