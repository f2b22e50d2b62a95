//! Keeps the node's copy of the catalog of remote audiences, so that it can start while Redis is down.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use super::saved;
use crate::{
    audience::Listed,
    config::Settings,
    limits,
    store::{
        Refunds,
        redis::{Catalog, Cluster},
    },
};

const FILE: &str = "remote.json";

/// The copy is only a stand-in, so a missing or damaged one is an empty one.
pub fn saved_catalog(data_dir: &Path) -> Catalog {
    saved::read(&data_dir.join(FILE)).ok().flatten().unwrap_or_default()
}

/// One tenant's live and remote audiences, for a list.
pub fn stored_audiences<'a>(
    tenant: &str,
    live: impl IntoIterator<Item = &'a String>,
    catalog: &Catalog,
) -> Vec<Listed> {
    let remote = catalog.get(tenant).into_iter().flatten();
    let remote = remote.map(|(name, generation)| Listed::remote(name, generation.ids, generation.imported_at));
    live.into_iter().map(|name| Listed::live(name)).chain(remote).collect()
}

/// Reads the catalog from Redis, and puts it in force.
pub(super) fn refresh(cluster: &Cluster, data_dir: &Path, patience: Duration) -> Result<Catalog> {
    let catalog = cluster.read_catalog(patience)?;
    cluster.use_catalog(&catalog);
    if catalog != saved_catalog(data_dir) {
        // Serving does not depend on the copy.
        let _ = saved::write(&data_dir.join(FILE), &catalog);
    }
    Ok(catalog)
}

/// For a load in a server. Falls back on the copy.
pub(super) fn catalog_for_serving(cluster: &Cluster, data_dir: &Path) -> Catalog {
    refresh(cluster, data_dir, REFRESH_PATIENCE).unwrap_or_else(|error| {
        tracing::warn!("cannot read which remote audiences there are, so the last list seen is used: {error:#}");
        let catalog = saved_catalog(data_dir);
        if cluster.generations.load().is_empty() {
            cluster.use_catalog(&catalog);
        }
        catalog
    })
}

pub(super) const REFRESH_PATIENCE: Duration = Duration::from_millis(500);

/// Redis, for a command that runs apart from any server.
pub struct RedisClient {
    pub cluster: std::sync::Arc<Cluster>,
    _runtime: Runtime,
}

impl RedisClient {
    pub fn start(settings: &Settings) -> Result<Self> {
        let redis = settings.store.redis.as_ref().context("remote audiences need Redis; set [store] url")?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let cluster = Cluster::start(redis, limits::DEADLINE, Vec::new(), Refunds::new().into(), runtime.handle())?;
        Ok(Self { cluster, _runtime: runtime })
    }

    /// Empty with the embedded store.
    pub fn catalog(settings: &Settings) -> Result<Catalog> {
        match settings.store.redis {
            Some(_) => Self::start(settings)?.cluster.read_catalog(limits::START_WAIT),
            None => Ok(Catalog::new()),
        }
    }
}
