//! The `--tenant` argument of the commands that work on existing audiences or people, and look-ups of that tenant's data.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    audience::{
        AudienceSummary, LiveAudiences,
        erased::Erased,
        import::Report,
        index::{self, Index, SizeCheck, Update},
        source::{AudienceSource, Publication, PublishLock},
    },
    cli::{fetch_audiences_or_warn, remote_catalog_or_saved_copy, warn_of_diverged_copy},
    config::{self, Settings},
    control,
    people::{Unit, stored},
    store::RedisClient,
    text,
};

#[derive(clap::Args)]
pub struct Tenant {
    /// The tenant whose data it is
    #[arg(id = "tenant", long, value_name = "TENANT")]
    pub name: String,
}

impl Tenant {
    /// Returns the path of the tenant's index. Fails if the tenant has neither a policy nor an index, so that a
    /// mistyped name is not taken for a tenant with no audiences.
    fn index_path(&self, settings: &Settings) -> Result<PathBuf> {
        text::check_name("a tenant", &self.name)?;
        let index = index::path(&settings.data_dir, &self.name);
        let policy = settings.policy_path(&self.name);
        // A file whose existence cannot be checked counts as present, since opening it will report the real error.
        if [&index, &policy].iter().all(|file| matches!(file.try_exists(), Ok(false))) {
            let known: BTreeSet<String> = sibling_names(&index).chain(sibling_names(&policy)).collect();
            bail!(text::unknown("tenant", &self.name, known.iter().map(String::as_str)));
        }
        Ok(index)
    }

    pub fn open_index(&self, settings: &Settings) -> Result<Index> {
        fetch_audiences_or_warn(settings, Some(&self.name));
        Ok(Index::open(self.index_path(settings)?)?)
    }

    /// Lists the audiences that are not in the index: the live ones in the tenant's policy, and the remote ones in
    /// Redis.
    pub fn stored_audiences(&self, settings: &Settings) -> Vec<AudienceSummary> {
        let live = config::live_names(&settings.policy_path(&self.name));
        control::list_live_and_remote(&self.name, &live, &remote_catalog_or_saved_copy(settings))
    }

    /// Reads the members of these live audiences. Returns `None` if only the running server has them.
    pub fn read_live(&self, settings: &Settings, names: BTreeSet<&str>) -> Result<Option<LiveAudiences>> {
        if names.is_empty() {
            return Ok(Some(LiveAudiences::default()));
        }
        let Some(client) = settings.store.redis.as_ref().map(|_| RedisClient::start(settings)).transpose()? else {
            return Ok(None);
        };
        LiveAudiences::read(names, |name| client.cluster.live_members(&self.name, name)).map(Some)
    }

    /// Returns the start of the admin API's paths for the tenant.
    pub fn admin_root(&self) -> String {
        format!("/v1/tenants/{}", utf8_percent_encode(&self.name, NON_ALPHANUMERIC))
    }

    /// Returns the admin API's path for a count or an export.
    pub fn admin_path(&self, action: &str, expression: &str, unit: Unit) -> String {
        let expression = utf8_percent_encode(expression, NON_ALPHANUMERIC);
        let by = if unit == Unit::Person { "&by=person" } else { "" };
        format!("{}/audiences/{action}?expression={expression}{by}", self.admin_root())
    }
}

/// Begins to change a tenant's index: the one in the source if there is one, and otherwise this node's file.
pub fn begin_update(settings: &Settings, tenant: &str) -> Result<Update> {
    let Some(source) = settings.audience_source()? else {
        return Ok(Update::begin(index::path(&settings.data_dir, tenant))?);
    };
    source.check_has_tenant(tenant)?;
    warn_of_diverged_copy(&source, tenant)?;
    let path = index::path(&settings.data_dir, tenant);
    Ok(Update::begin_shared(path, Box::new(publication(settings, source, tenant)?))?)
}

pub fn publication(settings: &Settings, source: AudienceSource, tenant: &str) -> Result<Publication> {
    let redis = settings.store.redis.as_ref().map(|_| RedisClient::start(settings)).transpose()?;
    Ok(Publication::new(source, tenant, redis.map(|redis| Box::new(redis) as Box<dyn PublishLock>))?)
}

/// Returns the tenant's erased ids, with the latest from the source if there is one.
pub fn erased_ids(settings: &Settings, tenant: &str) -> Result<Erased> {
    Ok(match settings.audience_source()? {
        Some(source) => source.fetch_erased(tenant)?,
        None => Erased::read(&settings.data_dir, tenant)?,
    })
}

/// Takes the erased ids out of the tenant's index, if it has one. It waits for any import that is under way here.
pub fn remove_erased_ids(settings: &Settings, tenant: &str, erased: &Erased) -> Result<()> {
    let update = match settings.audiences.source {
        Some(_) => begin_update(settings, tenant)?,
        None => Update::begin_when_free(index::path(&settings.data_dir, tenant))?,
    };
    if update.index().stamp().is_none() { Ok(()) } else { stored::erase(update, erased) }
}

/// Follows an import that went by `used`. If more ids were erased meanwhile, or an erasure was interrupted, it takes them out
/// of the index. They get no bid either way, so a failure is only a warning.
pub fn finish_erasure(settings: &Settings, tenant: &str, used: &Erased, report: &mut Report) {
    let finish = || {
        let erased = erased_ids(settings, tenant)?;
        let removed = || anyhow::Ok(Index::open(index::path(&settings.data_dir, tenant))?.catalog().erased_ids);
        let is_due = erased.ids() > 0 && (erased.ids() != used.ids() || erased.ids() > removed()?);
        if is_due { remove_erased_ids(settings, tenant, &erased) } else { Ok(()) }
    };
    if let Err(error) = finish() {
        report.warn(format!("cannot make sure that no erased id is left in the index: {error:#}"));
    }
}

/// Says when a change to an index comes into force.
pub fn when_in_force(settings: &Settings) -> &'static str {
    match (settings.watch_audiences, &settings.audiences.source) {
        (true, Some(_)) => "It is published, and every node takes it up by itself.",
        (true, None) => "A running server takes it up by itself.",
        (false, _) => "A running server takes it up at the next `rta-edge reload`.",
    }
}

/// Returns a check of a new number of ids against the tenant's quota. The check adds `other_ids`, and the sizes of all
/// the tenant's remote audiences other than the one named `except`.
pub fn size_check(settings: &Settings, tenant: &str, other_ids: u64, except: &str) -> Box<SizeCheck> {
    let quotas = settings.access.quotas(tenant);
    let tenant = tenant.to_owned();
    let remote =
        quotas.max_ids.and_then(|_| remote_catalog_or_saved_copy(settings).remove(&tenant)).unwrap_or_default();
    let other_ids = other_ids + remote.iter().filter(|(name, _)| *name != except).map(|(_, it)| it.ids).sum::<u64>();
    Box::new(move |ids| Ok(quotas.check_ids(&tenant, ids + other_ids)?))
}

/// Returns the stems of the files that have the same folder and extension as `file`, without hidden ones.
fn sibling_names(file: &Path) -> impl Iterator<Item = String> {
    let entries = file.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let alike = entries.map(|entry| entry.path()).filter(|other| other.extension() == file.extension());
    alike.filter_map(|other| Some(other.file_stem()?.to_str()?.to_owned())).filter(|name| !name.starts_with('.'))
}
