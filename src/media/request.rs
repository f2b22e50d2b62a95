//! A medium's bid request as the adapters take it and as the callers make it: its body, URL and headers.

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// The headers of a request, however the transport keeps them.
pub trait Headers {
    /// Returns the value of the first header with this name, in any case.
    fn get(&self, name: &str) -> Option<&[u8]>;
}

/// A bid request that borrows from the buffer it arrived in.
#[derive(Clone, Copy)]
pub struct MediumRequest<'a> {
    pub body: &'a [u8],
    /// The path after `/rta/CHANNEL/`.
    pub subpath: &'a str,
    /// The URL after its `?`.
    pub query: &'a str,
    pub headers: &'a dyn Headers,
}

impl<'a> MediumRequest<'a> {
    pub fn of_body(body: &'a [u8]) -> Self {
        static NO_HEAD: RequestHead = RequestHead { url: String::new(), headers: Vec::new() };
        Self { body, subpath: "", query: "", headers: &NO_HEAD }
    }

    /// Returns true if the request has each of these headers, with one of the values listed for it.
    pub fn has_headers(&self, wanted: &[(String, Vec<String>)]) -> bool {
        wanted.iter().all(|(name, values)| {
            let given = self.headers.get(name);
            given.is_some_and(|given| values.iter().any(|value| value.as_bytes().ct_eq(given).into()))
        })
    }
}

/// What a bid request has besides its body. The built-in protocols have none of it, apart from signatures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestHead {
    /// The URL after `/rta/CHANNEL`, such as `/7?oaid=a`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
}

impl RequestHead {
    pub fn is_empty(&self) -> bool {
        self.url.is_empty() && self.headers.is_empty()
    }

    pub fn with_body<'a>(&'a self, body: &'a [u8]) -> MediumRequest<'a> {
        let (path, query) = self.url.split_once('?').unwrap_or((&self.url, ""));
        MediumRequest { body, subpath: path.trim_matches('/'), query, headers: self }
    }

    /// Returns the URL to send the request to, given the channel's own, which may have a query too.
    pub fn url_after(&self, channel_url: &str) -> String {
        if self.url.is_empty() {
            return channel_url.into();
        }
        let (base, own_query) = channel_url.split_once('?').unwrap_or((channel_url, ""));
        let joint = if own_query.is_empty() {
            ""
        } else if self.url.contains('?') {
            "&"
        } else {
            "?"
        };
        [base.trim_end_matches('/'), &self.url, joint, own_query].concat()
    }

    /// Splits a header that is written as `NAME: VALUE`.
    pub fn parse_header(line: &str) -> Option<(String, String)> {
        let (name, value) = line.split_once(':')?;
        hyper::header::HeaderName::try_from(name.trim()).ok()?;
        hyper::header::HeaderValue::try_from(value.trim()).ok()?;
        Some((name.trim().into(), value.trim().into()))
    }
}

impl Headers for RequestHead {
    fn get(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_bytes())
    }
}

/// A bid request that a simulated medium has made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnedRequest {
    pub head: RequestHead,
    pub body: Vec<u8>,
}

impl OwnedRequest {
    pub fn as_request(&self) -> MediumRequest<'_> {
        self.head.with_body(&self.body)
    }
}

impl From<Vec<u8>> for OwnedRequest {
    fn from(body: Vec<u8>) -> Self {
        Self { head: RequestHead::default(), body }
    }
}
