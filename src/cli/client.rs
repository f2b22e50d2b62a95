//! How commands reach a running server.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::config;

#[derive(clap::Args)]
pub struct Admin {
    /// The server's admin listener [default: from the settings file]
    #[arg(long, value_name = "HOST:PORT", display_order = 99)]
    admin: Option<String>,
}

impl Admin {
    /// The reply's JSON. One that has an `error` is returned as that error.
    pub fn post(&self, config: &Path, path: &str) -> Result<Value> {
        let base = match &self.admin {
            Some(address) => format!("http://{}", address.trim_start_matches("http://").trim_end_matches('/')),
            None => base_url(config::admin_address(config).map_err(config::Problems::from)?),
        };
        // A reload takes as long as the audiences take to read.
        let (status, body) = post(&format!("{base}{path}"), &[], Duration::from_secs(3600))?;
        let reply: Value = serde_json::from_slice(&body)
            .with_context(|| format!("{base} answered {status}, but not as rta-edge's admin listener does"))?;
        if let Some(error) = reply["error"].as_str() {
            bail!("{error}");
        }
        Ok(reply)
    }
}

pub fn base_url(mut listen: SocketAddr) -> String {
    if listen.ip().is_unspecified() {
        listen.set_ip(if listen.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{listen}")
}

pub fn post(url: &str, body: &[u8], patience: Duration) -> Result<(u16, Vec<u8>)> {
    let options = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(patience));
    let response = options.build().new_agent().post(url).send(body);
    let mut response = response.with_context(|| format!("no answer from {url}; is `rta-edge serve` running?"))?;
    Ok((response.status().as_u16(), response.body_mut().read_to_vec()?))
}
