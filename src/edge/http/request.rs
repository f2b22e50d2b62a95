//! The request that the transport gives to the handlers, in the same form for HTTP/1 and HTTP/2.

use hyper::HeaderMap;

/// A whole request. It borrows from the buffer that it arrived in.
pub struct Request<'a> {
    pub method: Method,
    /// The target up to its `?`. It is a whole URL if a proxy sent one.
    pub path: &'a str,
    /// The target after its `?`. It may be empty if an HTTP/1 request has a body, as `Head::request` explains.
    pub query: &'a str,
    /// `None` if the request has no body. A chunked body is `Some` even if it is empty.
    pub body: Option<&'a [u8]>,
    /// There may be none if an HTTP/1 request has a body, as `Head::request` explains.
    pub headers: Headers<'a>,
}

/// The request methods that the server tells apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Get,
    Head,
    Post,
    Other,
}

impl Method {
    #[inline]
    pub fn from_name(name: &str) -> Self {
        match name {
            "POST" => Self::Post,
            "GET" => Self::Get,
            "HEAD" => Self::Head,
            _ => Self::Other,
        }
    }
}

/// Where a request's headers can be found. They are not looked for until a handler asks.
#[derive(Clone, Copy)]
pub enum Headers<'a> {
    /// The text of a head that is known to be well formed.
    Http1(&'a [u8]),
    Http2(&'a HeaderMap),
}

impl<'a> Headers<'a> {
    /// Returns the value of each header with this name, in the order in which they were sent.
    pub fn all(self, name: &str) -> Vec<&'a [u8]> {
        match self {
            Self::Http1(head) => values_in(head, name).collect(),
            Self::Http2(headers) => headers.get_all(name).iter().map(|value| value.as_bytes()).collect(),
        }
    }

    pub fn first(self, name: &str) -> Option<&'a [u8]> {
        match self {
            Self::Http1(head) => values_in(head, name).next(),
            Self::Http2(headers) => headers.get(name).map(|value| value.as_bytes()),
        }
    }
}

fn values_in<'a>(head: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let lines = memchr::memchr_iter(b'\n', head).map(|end| &head[end + 1..]);
    lines.filter_map(|line| {
        let (own_name, rest) = line.split_at_checked(name.len())?;
        let rest = rest.strip_prefix(b":").filter(|_| own_name.eq_ignore_ascii_case(name.as_bytes()))?;
        Some(rest[..memchr::memchr(b'\n', rest)?].trim_ascii())
    })
}
