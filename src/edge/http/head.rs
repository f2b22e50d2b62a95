//! The request line and the few headers that decide how a request is framed.

use std::mem::MaybeUninit;

use super::Refusal;
use crate::{config::EventKind, limits};

/// Whether the connection stays open after the reply, and whether the reply must say so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Persistence {
    /// HTTP/1.1 keeps the connection unless told otherwise.
    Implied,
    /// HTTP/1.0 that asked for keep-alive, and must be told that it has it.
    Stated,
    Close,
}

/// The kind of request, as its path says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// A bid request for the channel with this index.
    Bid(usize),
    /// A tracking call for the channel with this index. Its query string is passed on in place of a body.
    Track(usize, EventKind),
    /// An id sync call. Its whole head is passed on in place of a body, since no other request needs its cookies read.
    Sync,
}

/// What the server needs from a request's line and headers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub route: Result<Route, Refusal>,
    pub persistence: Persistence,
    /// False for a HEAD request, whose reply has no body.
    pub takes_reply_body: bool,
    pub(super) expects_continue: bool,
    /// `None` if the body is chunked.
    pub(super) body_bytes: Option<usize>,
}

impl Head {
    /// Returns the head, its length in bytes and its query string, or `None` if more bytes are needed. The
    /// `Authorization` header is stored in `authorization`.
    pub(super) fn parse<'a>(
        input: &'a [u8],
        channels: &[String],
        authorization: &mut Option<Box<[u8]>>,
    ) -> Result<Option<(Self, usize, &'a str)>, Refusal> {
        let mut headers = [const { MaybeUninit::uninit() }; limits::HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let length = match request
            .parse_with_uninit_headers(&input[..input.len().min(limits::HEAD_BYTES)], &mut headers)
        {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if input.len() < limits::HEAD_BYTES => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(Refusal::HeadTooLarge),
            Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => {
                return Err(Refusal::Malformed("a header is malformed"));
            }
            Err(_) => return Err(Refusal::Malformed("this is not plain HTTP/1.0 or HTTP/1.1")),
        };
        *authorization = None;
        let is_1_1 = request.version == Some(1);
        let mut stated_length = None;
        let mut chunked = false;
        let mut close = false;
        let mut keep_alive = false;
        let mut expects_continue = false;
        let mut has_host = false;
        for header in request.headers.iter() {
            let is = |name: &str| header.name.eq_ignore_ascii_case(name);
            let items = || header.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            if is("content-length") {
                for item in items() {
                    let length = content_length(item)?;
                    if stated_length.replace(length).is_some_and(|other| other != length) {
                        return Err(Refusal::Malformed("the Content-Length values differ"));
                    }
                }
            } else if is("host") {
                if std::mem::replace(&mut has_host, true) {
                    return Err(Refusal::SEVERAL_HOSTS);
                }
            } else if is("transfer-encoding") {
                if chunked || !is_1_1 || !header.value.eq_ignore_ascii_case(b"chunked") {
                    return Err(Refusal::Malformed("the only Transfer-Encoding known is chunked, once, in HTTP/1.1"));
                }
                chunked = true;
            } else if is("connection") {
                close |= items().any(|item| item.eq_ignore_ascii_case(b"close"));
                keep_alive |= items().any(|item| item.eq_ignore_ascii_case(b"keep-alive"));
            } else if is("authorization") {
                *authorization = Some(header.value.into());
            } else if is("expect") && is_1_1 && !header.value.is_empty() {
                if !header.value.eq_ignore_ascii_case(b"100-continue") {
                    return Err(Refusal::UnknownExpectation);
                }
                expects_continue = true;
            }
        }
        if chunked && stated_length.is_some() {
            return Err(Refusal::Malformed("there is both a Content-Length and a Transfer-Encoding"));
        }
        let target = request.path.unwrap_or_default();
        let body_bytes = (!chunked).then(|| stated_length.unwrap_or(0));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let head = Self {
            route: route(request.method.unwrap_or_default(), path, body_bytes == Some(0), channels),
            persistence: match (close, is_1_1, keep_alive) {
                (false, true, _) => Persistence::Implied,
                (false, false, true) => Persistence::Stated,
                _ => Persistence::Close,
            },
            takes_reply_body: request.method != Some("HEAD"),
            expects_continue,
            body_bytes,
        };
        Ok(Some((head, length, query)))
    }
}

fn content_length(digits: &[u8]) -> Result<usize, Refusal> {
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(Refusal::Malformed("Content-Length is not a number"));
    }
    let length = digits.iter().fold(0usize, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
    if length <= limits::BODY_BYTES { Ok(length) } else { Err(Refusal::BodyTooLarge) }
}

/// Returns the route for the path, or a refusal if there is none or the method does not suit it.
pub fn route(method: &str, path: &str, has_no_body: bool, channels: &[String]) -> Result<Route, Refusal> {
    match (route_of(path, channels)?, method) {
        (route @ Route::Bid(_), "POST") => Ok(route),
        (Route::Bid(_), _) => Err(Refusal::NotPost),
        (route, "GET") if has_no_body => Ok(route),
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
