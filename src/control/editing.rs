//! Reads and replaces a tenant's policy through a running server, whether policies are kept in files or in Redis.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    Publisher, ReloadCause, Reloader,
    fleet::{PolicyRegistry, PushInfo, StoreError, policy_fleet_store},
    load::{IdConflict, claims},
    reload::on_a_loading_thread,
};
use crate::{
    config::{Document, Policy, Proposal},
    limits,
    store::{FleetStore, Store},
};

/// A policy as it is stored, in the form that the admin API returns.
#[derive(Serialize)]
pub struct Stored {
    /// The version number in Redis, or `None` for a file.
    pub version: Option<u64>,
    /// A digest of the document, which a later edit gives as its base.
    pub stamp: String,
    #[serde(flatten)]
    pub document: Document,
}

/// Reads and replaces tenants' policies for the admin API, one edit at a time.
pub struct PolicyEditor {
    publisher: Arc<Publisher>,
    store: Arc<dyn Store>,
    reloader: Arc<Reloader>,
    edit_lock: Mutex<()>,
}

impl PolicyEditor {
    pub(super) fn new(publisher: Arc<Publisher>, store: Arc<dyn Store>, reloader: Arc<Reloader>) -> Self {
        Self { publisher, store, reloader, edit_lock: Mutex::new(()) }
    }

    /// Returns the registry of policy versions in Redis, or `None` where policies are files.
    pub fn registry(&self) -> Option<PolicyRegistry<'_>> {
        let fleet_store = policy_fleet_store(&*self.store, &self.publisher.settings)?;
        Some(PolicyRegistry(FleetStore { timeout: limits::COMMAND_TIMEOUT, ..fleet_store }))
    }

    /// Reads the given version of a tenant's policy or, with no version, the latest. Returns `None` if there is none.
    pub fn read_policy(&self, tenant: &str, version: Option<u64>) -> anyhow::Result<Option<Stored>> {
        let stored = |document: Document, version| Stored { version, stamp: document.stamp(), document };
        if let Some(registry) = self.registry() {
            let version = version.map_or_else(|| registry.head(tenant).map(|head| head.version), Ok)?;
            return Ok(registry.document(tenant, version)?.map(|document| stored(document, Some(version))));
        }
        let path = self.publisher.settings.policy_path(tenant);
        if version.is_some() || !path.try_exists()? {
            return Ok(None);
        }
        let in_force = self.publisher.loaded().tenants.get(tenant).map(|it| it.policy.document.models.clone());
        let models = in_force.unwrap_or_else(|| Document::models_beside(&path));
        Ok(Some(stored(Document { models, ..Document::read(&path).map_err(|problem| anyhow!("{problem}"))? }, None)))
    }

    /// Checks and stores a tenant's new policy, and returns once it is in force on this node. `base` is the stamp of
    /// the policy that this one was made from. If the draft has no `models`, that policy's are kept.
    pub fn write_policy(
        &self,
        tenant: &str,
        (text, models): Draft,
        base: Option<&str>,
        note: PushInfo,
    ) -> Result<Policy, StoreError> {
        let _guard = self.edit_lock.lock();
        let settings = &self.publisher.settings;
        let registry = self.registry();
        let head = registry.as_ref().map(|registry| registry.head(tenant)).transpose()?;
        let current = self.read_policy(tenant, head.as_ref().map(|head| head.version))?;
        if current.as_ref().map(|current| current.stamp.as_str()) != base {
            return Err(StoreError::Overtaken);
        }
        let previous = current.map(|current| current.document);
        let models = models.or_else(|| Some(previous.as_ref()?.models.clone())).unwrap_or_default();
        let mut policy =
            self.validate_policy(tenant, &Proposal::from_document(tenant, Arc::new(Document { text, models }), None))?;
        policy
            .warnings
            .extend(policy.new_id_warnings(previous.as_ref(), &self.publisher.loaded().policy_context.channels));
        if let Some((registry, head)) = registry.zip(head) {
            policy.version = Some(registry.store(tenant, Some(&policy), &head, note, settings)?);
            self.reloader.read_pushed_policies(registry.0)?;
        } else {
            let replaced = self.publisher.loaded().tenants.get(tenant).map(|old| old.policy.document.models.clone());
            policy
                .document
                .write(&settings.policy_path(tenant), &replaced.unwrap_or_default())
                .context("cannot write to tenants_dir")?;
        }
        let outcome = self
            .reloader
            .reload(ReloadCause::Edited(tenant))
            .map_err(|reason| anyhow!("it is stored, but not in force here: {reason}"))?;
        match outcome.refused.contains_key(tenant) {
            true => Err(anyhow!("it is stored, but this node has refused it; see /v1/status").into()),
            false => Ok(policy),
        }
    }

    /// Checks a proposed policy as a load would, and that no other tenant owns any of its ids.
    fn validate_policy(&self, tenant: &str, proposal: &Proposal) -> Result<Policy, StoreError> {
        let settings = &self.publisher.settings;
        let loaded = self.publisher.loaded();
        let read = || {
            let catalog = || self.store.refresh_remote_audiences();
            loaded.policy_context.read_tenant(tenant, proposal, settings, &LazyCell::new(catalog))
        };
        let policy = on_a_loading_thread(read).map_err(StoreError::Refused)?.policy;
        let has_other_owner = |(claim, _): &(_, usize)| loaded.owners.of(claim).is_some_and(|owner| owner != tenant);
        let conflict = claims(&policy, settings).find(has_other_owner);
        conflict
            .map_or(Ok(()), |claim| Err(StoreError::Refused(IdConflict::new(&policy, claim, None).into())))
            .map(|()| policy)
    }
}

/// A submitted policy: its text, and its models by name if they are to be replaced.
pub type Draft = (String, Option<BTreeMap<String, String>>);
