//! The `--tenant` of commands that work on audiences already there.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};

use crate::{
    audience::{
        Expression, Listed, NotImported,
        index::{self, Index, SizeCheck},
    },
    cli::catalog_or_last_seen,
    config::{self, Settings},
    control, text,
};

#[derive(clap::Args)]
pub struct Tenant {
    /// The tenant that owns the audiences
    #[arg(id = "tenant", long, value_name = "TENANT")]
    pub name: String,
}

impl Tenant {
    /// A tenant exists once it has a policy or an index. A mistyped one must not pass for one with no audiences.
    pub fn index_path(&self, settings: &Settings) -> Result<PathBuf> {
        text::check_name("a tenant", &self.name).map_err(|reason| anyhow!(reason))?;
        let (index, policy) = (index::path(&settings.data_dir, &self.name), settings.policy_path(&self.name));
        // A file that cannot be looked at may well be there, and opening it will say what is wrong.
        if [&index, &policy].iter().all(|file| matches!(file.try_exists(), Ok(false))) {
            let known: BTreeSet<String> = names_beside(&index).chain(names_beside(&policy)).collect();
            bail!(text::unknown("tenant", &self.name, known.iter().map(String::as_str)));
        }
        Ok(index)
    }

    pub fn open_index(&self, settings: &Settings) -> Result<Index> {
        Ok(Index::open(self.index_path(settings)?)?)
    }

    /// The live audiences in its file, and the remote ones in Redis.
    pub fn stored_audiences(&self, settings: &Settings) -> Vec<Listed> {
        let live = config::live_names(&settings.policy_path(&self.name));
        control::stored_audiences(&self.name, &live, &catalog_or_last_seen(settings))
    }

    pub fn find_not_imported(
        &self,
        settings: &Settings,
        expression: &Expression,
        index: &Index,
    ) -> Option<NotImported> {
        NotImported::find(expression, index, || self.stored_audiences(settings))
    }
}

/// Holds a new size to the tenant's quota, beside so many `others` and its remote audiences but the one named.
pub fn size_check(settings: &Settings, tenant: &str, others: u64, but: &str) -> Box<SizeCheck> {
    let (quotas, tenant) = (settings.access.quotas(tenant), tenant.to_owned());
    let remote = quotas.max_ids.and_then(|_| catalog_or_last_seen(settings).remove(&tenant)).unwrap_or_default();
    let others = others + remote.iter().filter(|(name, _)| *name != but).map(|(_, it)| it.ids).sum::<u64>();
    Box::new(move |ids| quotas.check_ids(&tenant, ids + others))
}

/// The stems of the files that have this one's folder and extension.
fn names_beside(file: &Path) -> impl Iterator<Item = String> {
    let entries = file.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let alike = entries.map(|entry| entry.path()).filter(|other| other.extension() == file.extension());
    alike.filter_map(|other| Some(other.file_stem()?.to_str()?.to_owned())).filter(|name| !name.starts_with('.'))
}
