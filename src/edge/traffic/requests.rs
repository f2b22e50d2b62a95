//! From a whole request, of either version of HTTP, to its reply or its ticket.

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
pub(super) enum To {
    Outbox(Persistence),
    Stream(Responder),
}

pub(super) struct Asking<'a> {
    pub route: Result<Route, Refusal>,
    /// The body, or what the route takes in its place.
    pub text: &'a [u8],
    pub authorization: Option<&'a [u8]>,
    pub takes_reply_body: bool,
}

impl Traffic {
    #[inline]
    pub(super) fn take(&mut self, key: Key, Asking { route, text, authorization, takes_reply_body }: Asking, to: To) {
        let is_barred = |channel| self.connections[key].as_ref().is_some_and(|it| it.barred.contains(&channel));
        let reply = match route {
            Ok(Route::Bid(channel)) if is_barred(channel) => Err(Refusal::NotAllowed),
            Ok(Route::Bid(channel)) => {
                let (arrival, _) = self.undecided.push_mut((Arrival::new(key, channel), to));
                return self.bidder.read(arrival, text, authorization);
            }
            Ok(Route::Track(channel, kind)) => {
                let receipt =
                    tracking::take(&self.shared.store.tracker, self.bidder.snapshot(), channel, kind, text, self.round);
                self.shared.channel_metrics[channel].of(self.worker).tracking_calls[receipt as usize].add(1);
                Ok(Reply::ok(receipt.body().as_bytes().into(), false))
            }
            Ok(Route::Sync) => sync::take(&self.shared, self.worker, self.bidder.snapshot(), text, self.round),
            Err(refusal) => Err(refusal),
        };
        let mut reply = reply.unwrap_or_else(|refusal| {
            self.metrics().http_errors[refusal.status()].add(1);
            refusal.reply()
        });
        match to {
            To::Outbox(persistence) => self.say(key, |out| reply.write(persistence, takes_reply_body, out)),
            To::Stream(responder) => {
                if !takes_reply_body {
                    reply.body = Default::default();
                }
                responder.send(reply, None);
            }
        }
    }

    pub(super) fn take_call(&mut self, key: Key, Call { head, body, responder }: Call) {
        if self.undecided.len() == DECIDED_TOGETHER {
            self.decide();
        }
        let route =
            |body: &Vec<u8>| http::route(head.method.as_str(), head.uri.path(), body.is_empty(), &self.channel_names);
        let (route, mut body) = (body.as_ref().map_err(|refusal| *refusal).and_then(route), body.unwrap_or_default());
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
        let asking = Asking { route, text: &body, authorization, takes_reply_body: head.method != "HEAD" };
        self.take(key, asking, To::Stream(responder));
    }

    /// Appends a reply that needs no decision, after those that do.
    pub(super) fn say(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.decide();
        if let Some(connection) = &mut self.connections[key] {
            write(connection.outbox.end(&mut self.spares));
        }
    }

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
            match (std::mem::replace(to, To::Outbox(Persistence::Close)), handled) {
                (To::Outbox(persistence), Handled::Answered(grant)) => {
                    connection.outbox.add(&self.reply, grant, Style { persistence, is_json }, &mut self.spares);
                }
                (To::Outbox(persistence), Handled::Waiting(pending_request)) => {
                    connection.outbox.add_waiting(pending_request, Style { persistence, is_json });
                }
                (To::Stream(to), Handled::Answered(grant)) => {
                    to.send(Reply::ok(self.reply.clone().into(), is_json), grant)
                }
                (To::Stream(to), Handled::Waiting(pending_request)) => {
                    if let Some(http2) = connection.wire.layers().and_then(|layers| layers.http2.as_mut()) {
                        http2.wait_for(pending_request, to, is_json);
                    }
                }
            }
        }
        self.undecided.clear();
    }
}
