//! The URL under test: where to connect, and the HTTP around a request's body.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    str::FromStr,
};

use url::{Position, Url};

use crate::{limits, media::RequestHead};

/// A plain HTTP URL to send the load to.
#[derive(Clone, Debug)]
pub struct Target {
    pub url: Url,
    /// The URL's path and query.
    path: String,
    /// The end of the request line, and the headers that all requests have.
    headers: String,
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
        let path = url[Position::BeforePath..Position::AfterQuery].into();
        let headers = format!(" HTTP/1.1\r\nHost: {}\r\n", &url[Position::BeforeHost..Position::AfterPort]);
        Ok(Self { url, path, headers })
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

    /// Adds a header to every request.
    pub fn add_header(&mut self, name: &str, value: &str) {
        self.headers += &format!("{name}: {value}\r\n");
    }

    /// Appends all of a request that comes before its body.
    pub fn write_head(&self, head: &RequestHead, body_bytes: usize, out: &mut Vec<u8>) {
        let mut write = |parts: &[&str]| parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        let own_path = (!head.url.is_empty()).then(|| head.url_after(&self.path));
        write(&["POST ", own_path.as_ref().unwrap_or(&self.path), &self.headers]);
        let is_fixed =
            |name| self.headers.lines().any(|it| it.split(':').next().unwrap_or(it).eq_ignore_ascii_case(name));
        head.headers
            .iter()
            .filter(|(name, _)| !is_fixed(name))
            .for_each(|(name, value)| write(&[name, ": ", value, "\r\n"]));
        write(&["Content-Length: ", itoa::Buffer::new().format(body_bytes), "\r\n\r\n"]);
    }
}
