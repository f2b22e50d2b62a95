//! One fred client to one server.
//!
//! fred's cluster client stalls every shard while one is down, and by default it resends commands, which would
//! count twice. So each client here talks to a single server, tries once, and never reconnects by itself.

use std::{fmt, net::IpAddr, time::Duration};

use anyhow::Context;
use fred::{
    prelude::*,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, pem::PemObject},
    },
    socket2::TcpKeepalive,
    types::{ClusterHash, ConnectHandle, CustomCommand},
};

use crate::{config::RedisSettings, limits};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Another node, as this one names it. A node that does not know its own address gives no host.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        Self { host: if matches!(host, "" | "?") { self.host.clone() } else { host.into() }, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A command's name and arguments.
pub type Command = (&'static str, Vec<Value>);

/// Opens connections to any node of one deployment.
pub struct Dialer {
    pub seeds: Vec<Address>,
    config: Config,
}

impl Dialer {
    pub fn new(settings: &RedisSettings) -> anyhow::Result<Self> {
        let mut config = Config::from_url_centralized(settings.seeds[0].as_str()).context("[store] url")?;
        if let Some(path) = &settings.ca_file {
            let mut roots = RootCertStore::empty();
            let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            roots.add_parsable_certificates(certificates.with_context(|| path.display().to_string())?);
            anyhow::ensure!(!roots.is_empty(), "{}: no PEM certificate in it", path.display());
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that fred uses")]
            let tls = ClientConfig::builder_with_provider(ring::default_provider().into());
            let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
            config.tls = Some(TlsConnector::from(tls).into());
        }
        let seed = |url: &url::Url| Address {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(6379),
        };
        Ok(Self { seeds: settings.seeds.iter().map(seed).collect(), config })
    }

    pub async fn connect(&self, address: &Address) -> Result<Connection, Error> {
        let mut server = Server::new(address.host.as_str(), address.port);
        // Clusters announce IP addresses, while their certificates are for the name that the operator was given.
        let is_ip = |address: &Address| address.host.parse::<IpAddr>().is_ok();
        if is_ip(address) && !is_ip(&self.seeds[0]) {
            server.tls_server_name = Some(self.seeds[0].host.as_str().into());
        }
        let config = Config { server: ServerConfig::Centralized { server }, ..self.config.clone() };
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(15));
        let options = ConnectionConfig {
            max_command_attempts: 1,
            disable_cluster_health_check: true,
            tcp: TcpConfig { nodelay: Some(true), keepalive: Some(keepalive), ..Default::default() },
            ..Default::default()
        };
        let client = Client::new(config, None, Some(options), None);
        let mut connection = Connection { task: client.connect(), client, ended: None };
        match tokio::time::timeout(limits::CONNECT_TIME, connection.call(("PING", Vec::new()))).await {
            // A user who may not PING has still logged in.
            Ok(Err(error)) if !error.details().starts_with("NOPERM") => Err(error),
            Ok(_) => Ok(connection),
            Err(_) => Err(Error::new(ErrorKind::Timeout, "no answer to a new connection")),
        }
    }
}

pub struct Connection {
    client: Client,
    task: ConnectHandle,
    ended: Option<Error>,
}

impl Connection {
    /// Sends the commands as one pipeline. The outer error means that any of them may or may not have run.
    pub async fn pipeline(&mut self, commands: Vec<Command>) -> Result<Vec<Result<Value, Error>>, Error> {
        let (pipeline, count) = (self.client.pipeline(), commands.len());
        for (name, words) in commands {
            let command = CustomCommand::new_static(name, ClusterHash::Random, false);
            pipeline.custom::<(), _>(command, words).await?;
        }
        let mut replies = tokio::select! {
            biased;
            replies = pipeline.try_all::<Value>() => replies,
            error = self.closed() => return Err(error),
        };
        let from_redis = |error: &Error| error.details().split(' ').next().is_some_and(is_error_code);
        if replies.len() == count && replies[0].as_ref().err().is_none_or(from_redis) {
            return Ok(replies);
        }
        // fred cancels the commands first, and its task then ends with the real cause.
        let cause = tokio::time::timeout(Duration::from_millis(10), self.closed()).await.ok();
        Err(cause.or_else(|| replies.pop()?.err()).unwrap_or_else(Error::new_canceled))
    }

    pub async fn call(&mut self, command: Command) -> Result<Value, Error> {
        self.pipeline(vec![command]).await?.remove(0)
    }

    /// Waits until the connection is lost, and says why.
    pub async fn closed(&mut self) -> Error {
        if self.ended.is_none() {
            self.ended = Some((&mut self.task).await.ok().and_then(Result::err).unwrap_or_else(Error::new_canceled));
        }
        self.ended.clone().unwrap_or_else(Error::new_canceled)
    }
}

/// Redis starts every error with a word in capitals, and fred starts none of its own so.
fn is_error_code(word: &str) -> bool {
    word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_uppercase())
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}
