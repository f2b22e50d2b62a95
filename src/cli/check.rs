use anyhow::{Result, anyhow};

use super::{catalog_or_last_seen, note, refuse_if_any, say};
use crate::{
    config::Settings,
    control::{Loaded, read_pauses},
    host,
};

pub fn run(settings: Settings) -> Result<()> {
    let warn = |warning: &dyn std::fmt::Display| note(format!("warning: {warning}"));
    settings.warnings.iter().for_each(|warning| warn(warning));
    let loaded = Loaded::load(&settings, None, || catalog_or_last_seen(&settings)).map_err(|reason| anyhow!(reason))?;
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
    host::examine(&settings).iter().for_each(note);
    refuse_if_any(loaded.outcome.refused.values())
}
