//! `rta-edge pause` and `rta-edge resume`: ask the running server to stop or restart bidding for a strategy, a tenant
//! or a channel.

use std::path::Path;

use anyhow::Result;

use super::{client::Admin, note, say};
use crate::decide::Pause;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["tenant", "channel"]).required(true))]
pub struct Arguments {
    /// This tenant, on every channel
    #[arg(long)]
    tenant: Option<String>,
    /// Only this strategy of the tenant
    #[arg(long, requires = "tenant", conflicts_with = "channel")]
    strategy: Option<String>,
    /// This channel, for every tenant
    #[arg(long)]
    channel: Option<String>,
    #[command(flatten)]
    admin: Admin,
}

pub fn run(config: &Path, arguments: Arguments, paused: bool) -> Result<()> {
    let Arguments { tenant, strategy, channel, admin } = arguments;
    let named = [("tenant", tenant), ("strategy", strategy), ("channel", channel)];
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(named.into_iter().filter_map(|(key, value)| Some((key, value?))));
    let route = if paused { "pause" } else { "resume" };
    let mut reply = admin.call_when_possible("POST", config, &format!("/v1/{route}?{}", query.finish()))?;
    let pauses: Vec<Pause> = serde_json::from_value(reply["paused"].take())?;
    pauses.iter().for_each(|pause| say(format!("paused: {pause}")));
    if pauses.is_empty() {
        say("nothing is paused now");
    }
    note(if reply["is_shared"] == true { "This holds on every node." } else { "This holds on this node alone." });
    Ok(())
}
