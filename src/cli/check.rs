use anyhow::{Result, anyhow};

use super::{note, refuse_if_any, say};
use crate::{
    config::Settings,
    control::{Loaded, RedisClient, read_pauses, saved_catalog},
};

pub fn run(settings: Settings) -> Result<()> {
    let warn = |warning: &dyn std::fmt::Display| note(format!("warning: {warning}"));
    settings.warnings.iter().for_each(|warning| warn(warning));
    let catalog = || {
        RedisClient::catalog(&settings).unwrap_or_else(|error| {
            warn(&format!("cannot read which remote audiences there are, so the last list seen is used: {error:#}"));
            saved_catalog(&settings.data_dir)
        })
    };
    let loaded = Loaded::load(&settings, None, catalog).map_err(|reason| anyhow!(reason))?;
    loaded.outcome.warnings.iter().for_each(|warning| warn(warning));
    read_pauses(&settings.data_dir)?.iter().for_each(|pause| warn(&format!("{pause} is paused")));
    if loaded.plan.channels.iter().all(|channel| channel.strategies.is_empty()) && loaded.outcome.refused.is_empty() {
        warn(&"no channel has an enabled strategy, so nothing will bid");
    }
    for columns in loaded.plan.table.tenants() {
        let policy = &loaded.tenants[&columns.tenant].policy;
        let (strategies, caps, audiences) = (policy.strategies.len(), policy.caps.len(), columns.audiences().len());
        say(format!(
            "ok: tenant `{}` (strategies: {strategies}, caps: {caps}, audiences in use: {audiences})",
            policy.tenant
        ));
    }
    refuse_if_any(loaded.outcome.refused.values())
}
