//! The options of `rta-edge loadtest` that say which medium it plays, and how that medium proves itself.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use base64::prelude::*;
use clap::builder::PossibleValuesParser;

use super::exit_with_usage_error;
use crate::{
    config::{CUSTOM, Contract, Secret},
    media::{self, Adapter},
};

#[derive(clap::Args)]
pub struct MediumArguments {
    /// The medium to play
    #[arg(long, required_unless_present = "contract")]
    #[arg(value_parser = PossibleValuesParser::new(media::protocols().iter().map(|rules| rules.name).chain([CUSTOM])))]
    protocol: Option<String>,
    /// The contract of a medium that is not built in
    #[arg(long, value_name = "FILE", required_if_eq("protocol", CUSTOM))]
    contract: Option<PathBuf>,
    /// Sign each request with the key in this file
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Decode that key from Base64 first
    #[arg(long, requires = "key_file")]
    key_base64: bool,
}

pub struct Medium {
    pub adapter: Arc<dyn Adapter>,
    pub protocol: &'static str,
    pub signing_key: Option<Vec<u8>>,
}

impl MediumArguments {
    pub fn read(&self) -> Result<Medium> {
        let (adapter, protocol) = match (self.protocol.as_deref().and_then(media::adapter_named), &self.contract) {
            (None, Some(file)) => (Arc::new(Contract::read(file)?) as Arc<dyn Adapter>, CUSTOM),
            (Some(adapter), None) => (adapter.clone(), adapter.rules().name),
            _ => exit_with_usage_error("--contract describes the medium, so leave --protocol out"),
        };
        if self.key_file.is_some() && !adapter.rules().can_sign {
            exit_with_usage_error(format!("{} does not sign its requests", adapter.rules().name));
        }
        let read_key = |file: &PathBuf| {
            let key = Secret::File(file.clone()).read().context("cannot use --key-file")?;
            if self.key_base64 {
                BASE64_STANDARD.decode(key).ok().context("the key is not Base64")
            } else {
                Ok(key.into())
            }
        };
        Ok(Medium { signing_key: self.key_file.as_ref().map(read_key).transpose()?, adapter, protocol })
    }
}
