//! `rta-edge contract`: drafts and checks the file that describes a medium which is not built in. It needs no settings.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{note, say};
use crate::{
    config::{Contract, contract::TO_DO},
    limits,
    media::{self, draft},
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a draft of a contract, from the medium's .proto or from JSON samples
    ///
    /// For example: rta-edge contract draft contracts/acme.proto > contracts/acme.toml
    Draft {
        /// The medium's .proto, or a JSON sample of its request
        file: PathBuf,
        /// The name of the request's message in the proto [default: the one that is named like a request]
        #[arg(long, value_name = "MESSAGE")]
        request: Option<String>,
        /// The name of the reply's message in the proto, or a file with a JSON sample of the reply
        #[arg(long, value_name = "MESSAGE_OR_FILE")]
        reply: Option<String>,
    },
    /// Check a contract and run its cases. `rta-edge check` does that for every channel's
    Check {
        /// The contract
        file: PathBuf,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Draft { file, request, reply } => {
            let draft = if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("proto")) {
                draft::of_proto(&file, request.as_deref(), reply.as_deref())?
            } else {
                ensure!(request.is_none(), "--request names a message, and only a .proto file has those");
                draft::of_samples(&sample(&file)?, reply.map(|path| sample(Path::new(&path))).transpose()?.as_ref())
            };
            say(draft.trim_end());
            note(format!("Check the draft against the medium's documentation, and replace each {TO_DO} in it."));
        }
        Command::Check { file } => {
            let contract = Contract::read(&file)?;
            media::run_cases(&contract)?;
            say(summary(&contract));
        }
    }
    Ok(())
}

/// Returns the line that reports a contract whose cases have passed.
pub fn summary(contract: &Contract) -> String {
    format!("ok: {} (cases: {})", contract.rules.name, contract.cases.len())
}

fn sample(path: &Path) -> Result<Value> {
    let read = || {
        let json = std::io::read_to_string(text::decoded(File::open(path)?).take(limits::BODY_BYTES as u64 + 1))?;
        ensure!(json.len() <= limits::BODY_BYTES, "a sample may have at most {} bytes", limits::BODY_BYTES);
        let sample: Value =
            serde_json::from_str(&json).context("it is not JSON, and its name does not end in .proto")?;
        ensure!(sample.is_object(), "a sample is one JSON object");
        Ok(sample)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
