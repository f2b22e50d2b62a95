//! `rta-edge audience …`

pub mod import;

use anyhow::Result;

use crate::config::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an audience from text files of one id a line, replacing what it held
    Import(import::Import),
}

pub fn run(settings: &Settings, command: Command) -> Result<()> {
    match command {
        Command::Import(arguments) => import::run(settings, arguments),
    }
}
