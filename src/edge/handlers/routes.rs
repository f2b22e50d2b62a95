//! Chooses a request's handler from its method and path.

use crate::{
    config::EventKind,
    edge::http::{Method, Refusal, Request},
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

/// Returns the route for the request's path, or a refusal if there is none or the method does not suit it.
#[inline]
pub fn route(request: &Request, channels: &[String]) -> Result<Route, Refusal> {
    match (route_of(request.path, channels)?, request.method) {
        (route @ Route::Bid(_), Method::Post) => Ok(route),
        (Route::Bid(_), _) => Err(Refusal::NotPost),
        (route, Method::Get) if request.body.is_none() => Ok(route),
        _ => Err(Refusal::NotGet),
    }
}

fn route_of(mut path: &str, channels: &[String]) -> Result<Route, Refusal> {
    // A proxy may send the whole URL.
    if !path.starts_with('/') {
        let after_scheme = path.split_once("://").map_or("", |(_, rest)| rest);
        path = after_scheme.find('/').map_or("", |slash| &after_scheme[slash..]);
    }
    let path = path.trim_end_matches('/');
    let channel = |name: &str| channels.iter().position(|channel| channel == name).ok_or(Refusal::NoSuchChannel);
    if let Some(name) = path.strip_prefix("/rta/") {
        channel(name).map(Route::Bid)
    } else if let Some(rest) = path.strip_prefix("/track/") {
        let (name, kind) = rest.split_once('/').unwrap_or((rest, ""));
        let kind = EventKind::ALL.into_iter().find(|known| known.name() == kind);
        Ok(Route::Track(channel(name)?, kind.ok_or(Refusal::NoSuchEvent)?))
    } else if path.starts_with("/sync/") {
        Ok(Route::Sync)
    } else {
        Err(Refusal::NoSuchChannel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edge::http::{Event, Framer};

    #[test]
    fn the_method_and_the_path_choose_the_route() {
        let channels = ["a".to_string(), "b".to_string()];
        for (start, wanted) in [
            ("POST /rta/a HTTP/1.1\r\n", Ok(Route::Bid(0))),
            ("POST /rta/b?x=/rta/a HTTP/1.1\r\n", Ok(Route::Bid(1))),
            ("POST http://host:1/rta/b/ HTTP/1.0\r\n", Ok(Route::Bid(1))),
            ("GET /rta/a HTTP/1.1\r\n", Err(Refusal::NotPost)),
            ("POST /rta/c HTTP/1.1\r\n", Err(Refusal::NoSuchChannel)),
            ("GET /sync/t/p HTTP/1.1\r\n", Ok(Route::Sync)),
            ("GET /sync/t/p HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", Err(Refusal::NotGet)),
        ] {
            let text = format!("{start}\r\n");
            let Ok(Some(Event::Request(head, body))) = Framer::default().next(&mut text.as_bytes()) else {
                panic!("{start:?} is not a whole request");
            };
            assert_eq!(route(&head.request(&body), &channels), wanted, "{start:?}");
        }
    }
}
