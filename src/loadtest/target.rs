//! The URL under test: where to connect, and the HTTP around a request's body.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    str::FromStr,
};

use url::{Position, Url};

use super::pool::{Body, RequestId};
use crate::limits;

/// A plain HTTP URL to send the load to.
#[derive(Clone, Debug)]
pub struct Target {
    pub url: Url,
    /// The request line and headers, up to where the value of `Content-Length` goes.
    head: String,
}

const FORM: &str = "write it as http://HOST:PORT/rta/CHANNEL";

/// Why text cannot be the target of a load test.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("{0}; {FORM}")]
    NotUrl(url::ParseError),
    #[error("{FORM}")]
    UnknownScheme,
    #[error("the media send no user name or password; leave them out")]
    Credentials,
    #[error("a load test speaks plain HTTP; aim it at the server behind the TLS proxy")]
    Https,
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let url = Url::parse(text).map_err(TargetError::NotUrl)?;
        match url.scheme() {
            "http" if url.username().is_empty() && url.password().is_none() => {}
            "http" => return Err(TargetError::Credentials),
            "https" => return Err(TargetError::Https),
            _ => return Err(TargetError::UnknownScheme),
        }
        let path = &url[Position::BeforePath..Position::AfterQuery];
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/x-protobuf\r\nContent-Length: ");
        Ok(Self { url, head })
    }
}

impl Target {
    /// Returns the first of the host's addresses that accepts a connection. `localhost` has two, and a server may
    /// listen on either.
    pub fn reach(&self) -> io::Result<SocketAddr> {
        let mut failure = io::Error::other("the host has no address");
        for address in self.url.socket_addrs(|| None)? {
            match TcpStream::connect_timeout(&address, limits::LOAD_CONNECT_TIME) {
                Ok(_) => return Ok(address),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn write_request(&self, body: &Body, id: &RequestId, out: &mut Vec<u8>) {
        out.extend_from_slice(self.head.as_bytes());
        out.extend_from_slice(itoa::Buffer::new().format(body.length()).as_bytes());
        out.extend_from_slice(b"\r\n\r\n");
        body.write(id, out);
    }
}
