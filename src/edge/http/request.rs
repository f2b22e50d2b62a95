//! The request that the transport gives to the handlers, in the same form for HTTP/1 and HTTP/2.

use hyper::{HeaderMap, header::COOKIE};

/// A whole request. It borrows from the buffer that it arrived in.
pub struct Request<'a> {
    pub method: Method,
    /// The target up to its `?`. It is a whole URL if a proxy sent one.
    pub path: &'a str,
    /// The target after its `?`. It is empty if an HTTP/1 request has a body, as `Head::request` explains.
    pub query: &'a str,
    /// `None` if the request has no body. A chunked body is `Some` even if it is empty.
    pub body: Option<&'a [u8]>,
    pub authorization: Option<&'a [u8]>,
    /// There are none if an HTTP/1 request has a body, as `Head::request` explains.
    pub cookies: Cookies<'a>,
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

/// Where a request's `Cookie` headers can be found. They are not looked for until a handler asks.
#[derive(Clone, Copy)]
pub enum Cookies<'a> {
    /// The text of a head that is known to be well formed.
    Http1(&'a [u8]),
    Http2(&'a HeaderMap),
}

impl<'a> Cookies<'a> {
    /// Returns the value of each `Cookie` header, in the order in which they were sent.
    pub fn values(self) -> Vec<&'a [u8]> {
        match self {
            Self::Http1(head) => head.split(|&byte| byte == b'\n').filter_map(cookie_value).collect(),
            Self::Http2(headers) => headers.get_all(COOKIE).iter().map(|value| value.as_bytes()).collect(),
        }
    }
}

fn cookie_value(line: &[u8]) -> Option<&[u8]> {
    const NAME: &[u8] = b"cookie:";
    let (name, value) = line.split_at_checked(NAME.len())?;
    name.eq_ignore_ascii_case(NAME).then(|| value.trim_ascii())
}
