//! Finds the policy files and audience indexes on this node's disk, and keeps local copies of the policies from Redis.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use super::{LoadError, Loaded, Proposals};
use crate::{
    audience::index,
    config::{Document, PolicySource, Problem, Proposal, Settings},
    files::{self, FileStamp},
    limits,
    store::saved,
};

pub type IndexStamp = FileStamp;
pub type IndexStamps = BTreeMap<String, IndexStamp>;

/// Lists the tenants' policy files or, where policies come from Redis, the last good copies of them.
pub fn policy_files(settings: &Settings) -> Result<Proposals, LoadError> {
    let folder = settings.policies_dir();
    let are_copies = settings.policies == PolicySource::Redis;
    let entries = match fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Err(_) if are_copies => Vec::new(),
        entries => entries.map_err(|cause| LoadError::TenantsDir { folder, cause })?,
    };
    let tenant = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().strip_suffix(".toml")?.to_owned();
        let version = are_copies.then(|| saved::read(&version_path(settings, &name)).ok().flatten()).flatten();
        // Editors and macOS leave hidden files beside the real ones.
        (!name.starts_with('.')).then(|| (name, Proposal { version, ..Proposal::file(entry.path()) }))
    };
    Ok(entries.into_iter().filter_map(tenant).collect())
}

/// Returns a warning for each file in `tenants_dir` that may be meant as a policy, and is not read as one.
pub fn skipped_files(settings: &Settings) -> Vec<String> {
    let entries = fs::read_dir(&settings.tenants_dir).ok().filter(|_| settings.policies == PolicySource::Files);
    let mut paths = Vec::from_iter(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    let is_skipped = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_backup = name.split_once(".toml").is_some_and(|(tenant, _)| settings.policy_path(tenant).exists());
        let is_hidden_or_doc = name.starts_with(['.', '#']) || name.starts_with("README") || name.ends_with(".md");
        !name.ends_with(".toml") && !is_backup && !is_hidden_or_doc && path.is_file()
    };
    let advice = "this file is not read; a tenant's policy is named TENANT.toml, with that ending in lower case";
    let skipped = paths.iter().filter(is_skipped).take(limits::PROBLEMS_LISTED);
    skipped.map(|path| Problem::of_file(path, advice).to_string()).collect()
}

/// Returns the file that records the version of a tenant's copied policy. It is hidden, so that its name cannot be that
/// of a tenant's folder of models.
fn version_path(settings: &Settings, tenant: &str) -> PathBuf {
    settings.policies_dir().join(format!(".{tenant}.version"))
}

/// Brings the copies into line with the policies from Redis that are now in force.
pub fn save_copies(settings: &Settings, loaded: &Loaded) -> io::Result<()> {
    let copies = policy_files(settings).unwrap_or_default();
    for (name, policy) in loaded.tenants.iter().map(|(name, tenant)| (name, &tenant.policy)) {
        let path = settings.policy_path(name);
        let stamp = policy.document.stamp();
        let stamp_path = version_path(settings, name).with_extension("stamp");
        let is_saved = copies.get(name).is_some_and(|copy| copy.version == policy.version)
            && fs::read_to_string(&stamp_path).is_ok_and(|saved| saved == stamp);
        if !is_saved {
            let _ = fs::remove_file(version_path(settings, name));
            policy.document.write(&path, &Document::models_beside(&path))?;
            fs::write(stamp_path, stamp)?;
            policy.version.iter().try_for_each(|version| saved::write(&version_path(settings, name), version))?;
        }
    }
    let mut deleted = copies.iter().filter(|(name, _)| !loaded.proposals.contains_key(*name));
    deleted.try_for_each(|(_, copy)| fs::remove_file(&copy.path))
}

pub fn index_stamp(settings: &Settings, tenant: &str) -> Option<IndexStamp> {
    files::stamp(&index::path(&settings.data_dir, tenant))
}

/// Returns the stamp of each tenant's index file, if it has one.
pub fn index_stamps<'a>(settings: &Settings, tenants: impl Iterator<Item = &'a String>) -> IndexStamps {
    tenants.filter_map(|tenant| Some((tenant.clone(), index_stamp(settings, tenant)?))).collect()
}
