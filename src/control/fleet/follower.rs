//! Keeps a node's view of the policies in Redis up to date.

use std::{
    cell::Cell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;

use super::{Head, PolicyRegistry, registry::TOPIC};
use crate::{
    config::{Document, Proposal},
    control::{load::Proposals, saved},
    store::redis::FleetStore,
    text::quoted,
};

/// The latest policies that this node has read from Redis, kept for the next load.
pub struct Follower {
    /// The policies' change token when they were last read, or `None` until Redis has been read.
    token: Option<String>,
    /// Each tenant's latest version and its document. A deleted tenant has no document.
    latest: BTreeMap<String, (Head, Option<Arc<Document>>)>,
    /// The tenants that Redis names, and whose latest policy it does not have.
    unreadable: Vec<String>,
    /// When the newest version that this node has ever seen of each tenant was pushed, and the file that keeps it.
    newest: (BTreeMap<String, u64>, PathBuf),
    /// True while no load has applied `latest` yet.
    has_unloaded_changes: Cell<bool>,
}

impl Follower {
    pub fn new(data_dir: &Path) -> Self {
        let path = data_dir.join("pushed.json");
        let newest = (saved::read(&path).ok().flatten().unwrap_or_default(), path);
        Self {
            token: None,
            latest: BTreeMap::new(),
            unreadable: Vec::new(),
            newest,
            has_unloaded_changes: false.into(),
        }
    }

    /// Returns true if Redis has been read at least once.
    pub fn has_read(&self) -> bool {
        self.token.is_some()
    }

    /// Returns true if Redis has been read, and every tenant that it names is deleted or among the proposals.
    pub fn knows_every_tenant(&self, proposals: &Proposals) -> bool {
        self.has_read() && self.unreadable.iter().all(|tenant| proposals.contains_key(tenant))
    }

    /// Reads the policies again if they have changed in Redis. `read_pauses` is called after new policies have been
    /// read, and they are kept only if it succeeds. So the node never has a policy without a pause that was made before
    /// it.
    pub fn refresh(&mut self, fleet_store: FleetStore, read_pauses: impl FnOnce() -> Result<()>) -> Result<()> {
        let token = Some(fleet_store.token(TOPIC)?);
        let registry = PolicyRegistry(fleet_store);
        if token == self.token {
            return Ok(());
        }
        let mut latest = BTreeMap::new();
        let (newest, _) = &mut self.newest;
        let mut unreadable = Vec::new();
        for (tenant, head) in registry.heads()? {
            if newest.get(&tenant).is_some_and(|newest| head.pushed_at_us < *newest) {
                tracing::warn!("Redis has lost the last versions of tenant {}; push it again", quoted(&tenant));
                continue;
            }
            let document = match self.latest.get(&tenant) {
                Some((known, document)) if *known == head => document.clone(),
                _ => registry.document(&tenant, head.version)?.map(Arc::new),
            };
            if document.is_some() == head.stamp.is_some() {
                latest.insert(tenant, (head, document));
            } else {
                unreadable.push(tenant);
            }
        }
        read_pauses()?;
        self.unreadable = unreadable;
        newest.extend(latest.iter().map(|(tenant, (head, _))| (tenant.clone(), head.pushed_at_us)));
        self.token = token;
        self.latest = latest;
        self.has_unloaded_changes = true.into();
        Ok(())
    }

    pub fn has_unloaded_changes(&self) -> bool {
        self.has_unloaded_changes.get()
    }

    /// Records that a load has applied the latest policies, and saves the times at which they were pushed.
    pub fn mark_loaded(&self) {
        let (newest, path) = &self.newest;
        if self.has_unloaded_changes.take()
            && let Err(error) = saved::write(path, newest)
        {
            tracing::warn!("cannot save {}: {error}", path.display());
        }
    }

    /// Updates `proposals` with the policies from Redis. A tenant that Redis does not know of stays as it is. Only a
    /// deletion removes one, so a Redis that has lost its data stops no bidding.
    pub fn apply_to(&self, proposals: &mut Proposals) {
        for (tenant, (head, document)) in &self.latest {
            match document {
                Some(document) => {
                    proposals.insert(tenant.clone(), Proposal::given(tenant, document.clone(), Some(head.version)))
                }
                None => proposals.remove(tenant),
            };
        }
    }
}
