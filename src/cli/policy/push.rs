//! One change to a tenant's policy: checked, shown, stored, and followed to the nodes.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    io::{IsTerminal, stdin},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, ensure};
use similar::TextDiff;

use crate::{
    cli::{catalog_or_last_seen, note, say, status::SILENCE_S},
    config::{Document, Proposal, Settings},
    control::{Head, NodeStatus, Note, Registry, Surroundings, read_nodes},
    limits,
    text::{self, quoted},
};

const NODES_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// A line for the history
    #[arg(short, long)]
    message: Option<String>,
    /// Refuse unless this is the latest version, as when your file was made from it. 0 for a new tenant
    #[arg(long, value_name = "VERSION")]
    base: Option<u64>,
    /// Check it and show the difference, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even at a terminal
    #[arg(short, long)]
    yes: bool,
}

pub struct Change<'a> {
    settings: &'a Settings,
    registry: &'a Registry<'a>,
    tenant: &'a str,
    options: Options,
    /// What the difference is shown against, and so the only version that it may replace.
    pub base: Head,
}

impl<'a> Change<'a> {
    pub fn begin(settings: &'a Settings, registry: &'a Registry, tenant: &'a str, options: Options) -> Result<Self> {
        options.message.iter().try_for_each(|message| text::check_label("the message", message)).map_err(Error::msg)?;
        let base = registry.head(tenant)?;
        ensure!(
            options.base.is_none_or(|wanted| wanted == base.version),
            "the latest version is {}, so nothing was stored; see `rta-edge policy history`",
            base.version
        );
        Ok(Self { settings, registry, tenant, options, base })
    }

    /// `None` deletes the tenant.
    pub fn make(self, proposal: Option<Proposal>, usual_message: &str) -> Result<()> {
        let Self { settings, registry, tenant, options, base } = self;
        let check = |proposal| {
            let catalog = LazyCell::new(|| catalog_or_last_seen(settings));
            Surroundings::read(settings, settings.access.clone())?.read_tenant(tenant, &proposal, settings, &catalog)
        };
        let policy = proposal.map(check).transpose().map_err(Error::msg)?.map(|tenant| tenant.policy);
        policy.iter().flat_map(|policy| &policy.warnings).for_each(|warning| note(format!("warning: {warning}")));
        let new = policy.as_ref().map(|policy| &*policy.document);
        ensure!(
            new.map_or(0, Document::bytes) <= limits::DOCUMENT_BYTES,
            "with its models it may have at most {} bytes",
            limits::DOCUMENT_BYTES
        );
        let old = registry.document(tenant, base.version)?;
        if new.is_some() && new == old.as_ref() {
            say(format!("version {} is the same, so nothing was stored", base.version));
            return Ok(());
        }
        show_difference(&old.unwrap_or_default(), new.unwrap_or(&Document::default()), base.version);
        if options.dry_run {
            return Ok(());
        }
        if !options.yes && stdin().is_terminal() {
            note("Have every node run this? [y/N]");
            ensure!(
                stdin().lines().next().transpose()?.is_some_and(|line| line.trim().eq_ignore_ascii_case("y")),
                "nothing was stored"
            );
        }
        let user =
            ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok()).unwrap_or("someone".into());
        let by = format!("{user} on {}", rustix::system::uname().nodename().to_string_lossy());
        let entry = Note { by, message: options.message.unwrap_or(usual_message.into()) };
        let version = registry.store(tenant, policy.as_ref(), &base, entry, settings)?;
        say(format!("stored as version {version} of tenant `{tenant}`"));
        follow(registry, tenant, policy.map(|_| version))
    }
}

fn show_difference(old: &Document, new: &Document, version: u64) {
    let texts = [old, new].map(Document::text_without_keys);
    let difference = TextDiff::from_lines(&texts[0], &texts[1]);
    let lines = difference.unified_diff().header(&format!("version {version}"), "new").to_string();
    lines.lines().for_each(|line| say(text::one_line(&line.replace('\t', "    "))));
    for name in BTreeSet::from_iter(old.models.keys().chain(new.models.keys())) {
        match (old.models.get(name), new.models.get(name)) {
            (None, _) => say(format!("model {} is new", quoted(name))),
            (_, None) => say(format!("model {} is no longer used", quoted(name))),
            (old, new) if old != new => say(format!("model {} has changed", quoted(name))),
            _ => {}
        }
    }
}

/// Waits for every node that is alive to have tried the version, or to have dropped the tenant.
fn follow(registry: &Registry, tenant: &str, version: Option<u64>) -> Result<()> {
    let has_tried = |node: &NodeStatus| match (node.policies.get(tenant), version) {
        (Some(policy), Some(_)) => policy.offered_version >= version,
        (policy, _) => policy.is_none() && version.is_none(),
    };
    let give_up = Instant::now() + NODES_PATIENCE;
    let nodes = loop {
        let mut nodes = read_nodes(registry.0)?;
        nodes.retain(|(_, silence_s)| *silence_s < SILENCE_S);
        if nodes.iter().all(|(node, _)| has_tried(node)) || Instant::now() > give_up {
            break nodes;
        }
        thread::sleep(Duration::from_millis(50));
    };
    let mut refusals = Vec::new();
    for (node, _) in &nodes {
        match node.refused.get(tenant) {
            _ if !has_tried(node) => {
                note(format!("warning: node {} is still loading; see `rta-edge status`", quoted(&node.node)))
            }
            Some(reason) => {
                refusals.push(format!("node {} has refused it, and keeps what it had: {reason}", quoted(&node.node)))
            }
            None => {}
        }
    }
    let running = nodes.iter().filter(|(node, _)| has_tried(node)).count() - refusals.len();
    say(format!("in force on {running} of {} nodes", nodes.len()));
    crate::cli::refuse_if_any(&refusals)
}
