//! Reads every tenant's policy and audiences into a plan. Each tenant is taken or refused on its own.

mod files;
mod owners;

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

pub use files::{IndexStamps, index_stamps, policy_files, save_copies, skipped_files};
pub use owners::{Claim, Owners, claims, taken};

use crate::{
    audience::{
        Columns, Table,
        index::{self, Index},
    },
    config::{Access, MediaId, Policy, PolicySource, Problem, Proposal, Regions, Settings},
    decide::Plan,
    store::redis::Catalog,
    text,
};

pub struct Tenant {
    pub policy: Policy,
    pub index: Index,
    columns: Columns,
}

type Tenants = BTreeMap<String, Arc<Tenant>>;

pub type Proposals = BTreeMap<String, Proposal>;

/// All that a policy is checked against, apart from its tenant's own audiences.
#[derive(Clone)]
pub struct PolicyContext {
    pub access: Arc<Access>,
    pub regions: Arc<Regions>,
}

#[derive(Clone)]
pub struct Loaded {
    pub plan: Arc<Plan>,
    /// Those in force, which for a refused tenant is what was in force before.
    pub tenants: Tenants,
    pub outcome: Outcome,
    /// All that was tried, taken or not.
    pub offered: Proposals,
    pub policy_context: PolicyContext,
    pub owners: Owners,
    /// From before the indexes were read.
    pub index_stamps: IndexStamps,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    pub applied: Vec<String>,
    pub refused: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

impl PolicyContext {
    pub fn read(settings: &Settings, access: Arc<Access>) -> Result<Self, String> {
        let regions = Regions::load_shared(settings.regions_file.as_deref()).map_err(|problem| problem.to_string())?;
        Ok(Self { access, regions })
    }

    /// `catalog` is asked for only if the policy or a quota needs it.
    pub fn read_tenant(
        &self,
        name: &str,
        proposal: &Proposal,
        settings: &Settings,
        catalog: &LazyCell<Catalog, impl FnOnce() -> Catalog>,
    ) -> Result<Tenant, String> {
        let of_file = |message| Problem::of_file(&proposal.path, message).to_string();
        text::check_name("a tenant", name).map_err(of_file)?;
        let index = Index::open(index::path(&settings.data_dir, name)).map_err(|error| error.to_string())?;
        let remote = || catalog.get(name).into_iter().flatten();
        let remote_names = || remote().map(|(name, _)| name.clone()).collect();
        let policy = Policy::load(name, proposal, settings, &index, &self.regions, &remote_names);
        let policy = Policy { quotas: self.access.quotas(name), ..policy.map_err(|problems| problems.to_string())? };
        policy.quotas.check_strategies(name, policy.strategies.len()).map_err(of_file)?;
        if policy.quotas.max_ids.is_some() {
            policy.quotas.check_ids(name, index.current_ids() + remote().map(|(_, it)| it.ids).sum::<u64>())?;
        }
        let columns = Columns::new(name, &index, policy.audiences_in_use());
        Ok(Tenant { policy, index, columns })
    }
}

impl Loaded {
    pub fn uses_remote_audiences(&self) -> bool {
        self.tenants.values().any(|tenant| !tenant.policy.remote.is_empty())
    }

    /// The policies in force, to be checked again without reading their files.
    pub fn as_proposals(&self) -> impl Iterator<Item = (String, Proposal)> {
        self.tenants.iter().map(|(name, tenant)| {
            let Policy { file, document, version, .. } = &tenant.policy;
            (name.clone(), Proposal { path: file.clone(), document: Some(document.clone()), version: *version })
        })
    }

    /// An error means that nothing at all could be loaded. `are_all` is false if there may be tenants that are not
    /// known yet.
    pub fn load(
        settings: &Settings,
        (proposals, are_all): (&Proposals, bool),
        policy_context: PolicyContext,
        previous: Option<&Self>,
        catalog: impl FnOnce() -> Catalog,
    ) -> Result<Self, String> {
        let (catalog, index_stamps) = (LazyCell::new(catalog), index_stamps(settings, proposals.keys()));
        let read = |name: &str, proposal| policy_context.read_tenant(name, proposal, settings, &catalog).map(Arc::new);
        let (mut offered, mut refused) = (Tenants::new(), BTreeMap::new());
        for (name, proposal) in proposals {
            match read(name, proposal) {
                Ok(tenant) => drop(offered.insert(name.clone(), tenant)),
                Err(reason) => drop(refused.insert(name.clone(), reason)),
            }
        }
        // At a start, a refused policy from Redis has the last good copy to fall back on.
        let has_copies = previous.is_none() && settings.policies == PolicySource::Redis;
        let all_copies = if has_copies { policy_files(settings)? } else { Proposals::new() };
        let mut copies = BTreeMap::from_iter(&all_copies);
        let mut old = previous.map(|previous| previous.tenants.clone()).unwrap_or_default();
        let owners = previous.map_or_else(|| Owners::read(&settings.data_dir), |previous| previous.owners.clone());
        // Refusing a tenant brings its old ids and audiences back, so the whole is checked again.
        let (tenants, table, owners) = loop {
            old.extend(refused.keys().filter_map(|name| Some((name.clone(), read(name, copies.remove(name)?).ok()?))));
            let mut tenants = offered.clone();
            tenants.extend(refused.keys().filter_map(|name| Some((name.clone(), old.get(name)?.clone()))));
            let is_absent = |name: &str| (refused.contains_key(name) || !are_all) && !tenants.contains_key(name);
            let built = owners.next(&tenants, is_absent, settings).and_then(|owners| {
                let wanted: Vec<_> = tenants.values().map(|tenant| (&tenant.columns, &tenant.index)).collect();
                let table = Table::build(&wanted, previous.map(|previous| &previous.plan.table));
                Ok((table.map_err(|error| (error.tenant.unwrap_or_default(), error.reason))?, owners))
            });
            match built {
                Ok((table, owners)) => break (tenants, table, owners),
                Err((name, reason)) if offered.remove(&name).is_some() => drop(refused.insert(name, reason)),
                Err((name, _)) if has_copies && old.remove(&name).is_some() => {}
                Err((_, reason)) => return Err(reason),
            }
        };

        let policies: Vec<&Policy> = tenants.values().map(|tenant| &tenant.policy).collect();
        let complete = are_all && refused.keys().all(|name| tenants.contains_key(name));
        let plan = Arc::new(Plan::new(&settings.channels, &policies, table, policy_context.regions.clone(), complete));
        let warnings = offered.values().flat_map(|tenant| &tenant.policy.warnings).map(Problem::to_string).collect();
        let outcome = Outcome { applied: offered.into_keys().collect(), refused, warnings };
        let offered = proposals.clone();
        Ok(Self { plan, tenants, outcome, offered, policy_context, owners, index_stamps })
    }
}

/// One tenant's policy, as this node's disk has it now.
pub fn policy(settings: &Settings, tenant: &str) -> Result<Policy, String> {
    let files = policy_files(settings)?;
    let file = files.get(tenant).ok_or_else(|| text::unknown("tenant", tenant, files.keys().map(String::as_str)))?;
    let catalog = LazyCell::new(|| super::saved_catalog(&settings.data_dir));
    Ok(PolicyContext::read(settings, Arc::default())?.read_tenant(tenant, file, settings, &catalog)?.policy)
}

/// The ids that the files give strategies on one channel. Tenants whose files are bad have none.
pub fn media_ids(settings: &Settings, channel: usize) -> Vec<MediaId> {
    let Ok(policy_context) = PolicyContext::read(settings, Arc::default()) else { return Vec::new() };
    let (files, catalog) =
        (policy_files(settings).unwrap_or_default(), LazyCell::new(|| super::saved_catalog(&settings.data_dir)));
    let tenants =
        files.iter().filter_map(|(name, file)| policy_context.read_tenant(name, file, settings, &catalog).ok());
    let registrations = tenants.flat_map(|tenant| tenant.policy.strategies).flat_map(|strategy| strategy.ids);
    registrations.filter(|registration| registration.channel == channel).map(|registration| registration.id).collect()
}
