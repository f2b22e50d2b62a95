//! Chooses a request's handler from its method and path.

use crate::{
    config::EventKind,
    edge::http::{ErrorStatus, Method, Reply, Request},
};

/// The kind of request, as its path says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// A bid request for the channel with this index.
    Bid(usize),
    /// A tracking call for the channel with this index.
    Track(usize, EventKind),
    /// An id sync call.
    Sync,
}

/// What routing needs to know of a channel.
pub struct ChannelRoute {
    pub name: String,
    /// True if the channel has a contract, whose requests may be GETs, and may have more in their path.
    pub is_custom: bool,
}

/// Why a well-formed request reaches no handler.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum RouteError {
    #[error("no such channel; requests go to /rta/CHANNEL, and tracking calls to /track/CHANNEL/impression or /click")]
    NoSuchChannel,
    #[error("no such kind of event; a tracking link ends in /impression or /click")]
    NoSuchEvent,
    #[error("no such partner; sync calls go to /sync/TENANT/PARTNER")]
    NoSuchPartner,
    #[error("this channel does not take requests from your address")]
    NotAllowed,
    #[error("a channel takes POST")]
    NotPost,
    #[error("a tracking or sync call is a GET with no body")]
    NotGet,
}

impl RouteError {
    pub fn status(self) -> ErrorStatus {
        match self {
            Self::NoSuchChannel | Self::NoSuchEvent | Self::NoSuchPartner => ErrorStatus::NotFound,
            Self::NotPost | Self::NotGet => ErrorStatus::MethodNotAllowed,
            Self::NotAllowed => ErrorStatus::Forbidden,
        }
    }

    pub fn reply(self) -> Reply {
        let mut reply = Reply::error(self.status(), self);
        match self {
            Self::NotPost => reply.headers.push(("Allow", "POST".into())),
            Self::NotGet => reply.headers.push(("Allow", "GET".into())),
            _ => {}
        }
        reply
    }
}

/// Returns the route for the request's path, or an error if there is none or the method does not suit it.
#[inline]
pub fn route(request: &Request, channels: &[ChannelRoute]) -> Result<Route, RouteError> {
    match (route_of(request.path, channels)?, request.method) {
        (route @ Route::Bid(_), Method::Post) => Ok(route),
        (route @ Route::Bid(channel), Method::Get) if channels[channel].is_custom => Ok(route),
        (Route::Bid(_), _) => Err(RouteError::NotPost),
        (route, Method::Get) if request.body.is_none() => Ok(route),
        _ => Err(RouteError::NotGet),
    }
}

/// Returns what a bid request's path has after `/rta/CHANNEL/`.
pub fn subpath(path: &str) -> &str {
    without_host(path).splitn(4, '/').nth(3).unwrap_or_default()
}

/// Returns the path alone, with no slash at its end. A proxy may send the whole URL.
fn without_host(mut path: &str) -> &str {
    if !path.starts_with('/') {
        let after_scheme = path.split_once("://").map_or("", |(_, rest)| rest);
        path = after_scheme.find('/').map_or("", |slash| &after_scheme[slash..]);
    }
    path.trim_end_matches('/')
}

fn route_of(path: &str, channels: &[ChannelRoute]) -> Result<Route, RouteError> {
    let path = without_host(path);
    let channel = |name: &str| channels.iter().position(|it| it.name == name).ok_or(RouteError::NoSuchChannel);
    if let Some(rest) = path.strip_prefix("/rta/") {
        let with_subpath = || channel(rest.split_once('/')?.0).ok().filter(|&index| channels[index].is_custom);
        channel(rest).or_else(|error| with_subpath().ok_or(error)).map(Route::Bid)
    } else if let Some(rest) = path.strip_prefix("/track/") {
        let (name, kind) = rest.split_once('/').unwrap_or((rest, ""));
        let kind = EventKind::ALL.into_iter().find(|known| known.name() == kind);
        Ok(Route::Track(channel(name)?, kind.ok_or(RouteError::NoSuchEvent)?))
    } else if path.starts_with("/sync/") {
        Ok(Route::Sync)
    } else {
        Err(RouteError::NoSuchChannel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edge::http::{Event, Framer};

    #[test]
    fn the_method_and_the_path_choose_the_route() {
        let channels = [("a", false), ("b", false), ("own", true)]
            .map(|(name, is_custom)| ChannelRoute { name: name.into(), is_custom });
        for (start, wanted) in [
            ("POST /rta/a HTTP/1.1\r\n", Ok(Route::Bid(0))),
            ("POST /rta/b?x=/rta/a HTTP/1.1\r\n", Ok(Route::Bid(1))),
            ("POST http://host:1/rta/b/ HTTP/1.0\r\n", Ok(Route::Bid(1))),
            ("GET /rta/a HTTP/1.1\r\n", Err(RouteError::NotPost)),
            ("POST /rta/c HTTP/1.1\r\n", Err(RouteError::NoSuchChannel)),
            ("POST /rta/a/7 HTTP/1.1\r\n", Err(RouteError::NoSuchChannel)),
            ("GET /rta/own/7?x=1 HTTP/1.1\r\n", Ok(Route::Bid(2))),
            ("PUT /rta/own HTTP/1.1\r\n", Err(RouteError::NotPost)),
            ("GET /sync/t/p HTTP/1.1\r\n", Ok(Route::Sync)),
            ("GET /sync/t/p HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", Err(RouteError::NotGet)),
        ] {
            let text = format!("{start}\r\n");
            let Ok(Some(Event::Request(head, body))) = Framer::default().next(&mut text.as_bytes()) else {
                panic!("{start:?} is not a whole request");
            };
            assert_eq!(route(&head.request(&body), &channels), wanted, "{start:?}");
        }
    }
}
