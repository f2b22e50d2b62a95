//! Reads every tenant's policy and audiences into a plan. Each tenant is taken or refused on its own.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::PathBuf,
    sync::Arc,
};

use crate::{
    audience::{
        Columns, Table,
        index::{self, Index},
    },
    config::{MediaId, Policy, Problem, Problems, Regions, Settings},
    decide::Plan,
    store::redis::Catalog,
    text::{self, quoted},
};

pub struct Tenant {
    pub policy: Policy,
    index: Index,
    columns: Columns,
}

type Tenants = BTreeMap<String, Arc<Tenant>>;

#[derive(Clone)]
pub struct Loaded {
    pub plan: Arc<Plan>,
    /// Those in force, which for a refused tenant is what was in force before.
    pub tenants: Tenants,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    pub applied: Vec<String>,
    pub refused: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

impl Loaded {
    pub fn uses_remote_audiences(&self) -> bool {
        self.tenants.values().any(|tenant| !tenant.policy.remote.is_empty())
    }

    /// An error means that nothing at all could be loaded. `catalog` is called only if a policy needs it.
    pub fn load(
        settings: &Settings,
        previous: Option<&Self>,
        catalog: impl FnOnce() -> Catalog,
    ) -> Result<Self, String> {
        let (catalog, regions) = (LazyCell::new(catalog), regions(settings)?);
        let (mut offered, mut refused) = (Tenants::new(), BTreeMap::new());
        for (name, path) in tenant_files(settings)? {
            match read_tenant(&name, path, settings, &regions, &catalog) {
                Ok(tenant) => drop(offered.insert(name, Arc::new(tenant))),
                Err(reason) => drop(refused.insert(name, reason)),
            }
        }
        let none = Tenants::new();
        let old = previous.map_or(&none, |previous| &previous.tenants);
        // Refusing a tenant brings its old ids and audiences back, so the whole is checked again.
        let (tenants, table) = loop {
            let mut tenants = offered.clone();
            tenants.extend(refused.keys().filter_map(|name| Some((name.clone(), old.get(name)?.clone()))));
            let (name, reason) = match id_conflict(&tenants, old, settings) {
                Some(conflict) => conflict,
                None => {
                    let wanted: Vec<_> = tenants.values().map(|tenant| (&tenant.columns, &tenant.index)).collect();
                    match Table::build(&wanted, previous.map(|previous| &previous.plan.table)) {
                        Ok(table) => break (tenants, table),
                        Err(error) => (error.tenant.unwrap_or_default(), error.reason),
                    }
                }
            };
            if offered.remove(&name).is_none() {
                return Err(reason);
            }
            refused.insert(name, reason);
        };

        let policies: Vec<&Policy> = tenants.values().map(|tenant| &tenant.policy).collect();
        let complete = refused.keys().all(|name| tenants.contains_key(name));
        let plan = Arc::new(Plan::new(&settings.channels, &policies, table, regions.into(), complete));
        let warnings = offered.values().flat_map(|tenant| &tenant.policy.warnings).map(Problem::to_string).collect();
        Ok(Self { plan, tenants, outcome: Outcome { applied: offered.into_keys().collect(), refused, warnings } })
    }
}

fn regions(settings: &Settings) -> Result<Regions, String> {
    Regions::load(settings.regions_file.as_deref()).map_err(|problem| problem.to_string())
}

fn tenant_files(settings: &Settings) -> Result<Vec<(String, PathBuf)>, String> {
    let folder = &settings.tenants_dir;
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| format!("cannot read tenants_dir {}: {error}", folder.display()))?;
    let tenant = |entry: fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().strip_suffix(".toml")?.to_owned();
        // Editors and macOS leave hidden files beside the real ones.
        (!name.starts_with('.')).then(|| (name, entry.path()))
    };
    Ok(entries.into_iter().filter_map(tenant).collect())
}

fn read_tenant(
    name: &str,
    path: PathBuf,
    settings: &Settings,
    regions: &Regions,
    catalog: &LazyCell<Catalog, impl FnOnce() -> Catalog>,
) -> Result<Tenant, String> {
    text::check_name("a tenant", name).map_err(|message| Problem::of_file(&path, message).to_string())?;
    let index = Index::open(index::path(&settings.data_dir, name)).map_err(|error| error.to_string())?;
    let remote = || catalog.get(name).into_iter().flat_map(|audiences| audiences.keys().cloned()).collect();
    let policy = Policy::load(name, &path, settings, &index, regions, &remote)
        .map_err(|problems: Problems| problems.to_string())?;
    let columns = Columns::new(name, &index, policy.audiences_in_use());
    Ok(Tenant { policy, index, columns })
}

/// A tenant that claims a media id of another's. Whoever has it in force keeps it; else the first by name does.
fn id_conflict(tenants: &Tenants, old: &Tenants, settings: &Settings) -> Option<(String, String)> {
    let claims = |tenants| {
        Tenants::values(tenants).flat_map(|tenant| {
            let ids = tenant.policy.strategies.iter().flat_map(|strategy| &strategy.ids);
            ids.map(|registration| ((registration.channel, &registration.id), (&tenant.policy, registration.line)))
        })
    };
    let in_force: HashMap<_, _> = claims(old).collect();
    let mut owners = HashMap::new();
    for (id, second) in claims(tenants) {
        let Some(first) = owners.insert(id, second) else { continue };
        let second_has_it = in_force.get(&id).is_some_and(|(policy, _)| policy.tenant == second.0.tenant);
        let ((owner, _), (other, line)) = if second_has_it { (second, first) } else { (first, second) };
        let message = format!(
            "id {} is used twice on channel `{}`: tenant `{}` has it; give each strategy its own id",
            quoted(&id.1.to_string()),
            settings.channels[id.0].name,
            owner.tenant
        );
        return Some((
            other.tenant.clone(),
            Problem { file: other.file.clone(), line: Some(line), message }.to_string(),
        ));
    }
    None
}

/// One tenant's policy, as its file has it now.
pub fn policy(settings: &Settings, tenant: &str) -> Result<Policy, String> {
    let files = tenant_files(settings)?;
    let Some((_, path)) = files.iter().find(|(name, _)| name == tenant) else {
        return Err(text::unknown("tenant", tenant, BTreeSet::from_iter(files.iter().map(|(name, _)| name.as_str()))));
    };
    let catalog = LazyCell::new(|| super::saved_catalog(&settings.data_dir));
    Ok(read_tenant(tenant, path.clone(), settings, &regions(settings)?, &catalog)?.policy)
}

/// The ids that the files give strategies on one channel. Tenants whose files are bad have none.
pub fn media_ids(settings: &Settings, channel: usize) -> Vec<MediaId> {
    let mut files = tenant_files(settings).unwrap_or_default();
    files.sort();
    let regions = regions(settings).unwrap_or_default();
    let catalog = LazyCell::new(|| super::saved_catalog(&settings.data_dir));
    let tenants =
        files.into_iter().filter_map(|(name, path)| read_tenant(&name, path, settings, &regions, &catalog).ok());
    let registrations = tenants.flat_map(|tenant| tenant.policy.strategies).flat_map(|strategy| strategy.ids);
    registrations.filter(|registration| registration.channel == channel).map(|registration| registration.id).collect()
}
