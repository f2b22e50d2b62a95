//! Keeps one tenant's writes from crowding out another's.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::replies::Refusal;
use crate::{config::Role, control::Control, limits, store::WriteQuota};

static QUOTAS: Mutex<BTreeMap<String, WriteQuota>> = Mutex::new(BTreeMap::new());

/// Takes writes from the tenant's quota for the API. Its events have another, so that a batch costs no impression.
pub fn charge(control: &Control, tenant: &str, writes: usize) -> Result<(), Refusal> {
    let Some(per_s) = control.state().loaded.policy_context.access.quotas(tenant).max_writes_per_s else {
        return Ok(());
    };
    let (mut quotas, now) = (QUOTAS.lock(), Instant::now());
    if quotas.get(tenant).is_none_or(|quota| quota.per_s != per_s) {
        quotas.insert(tenant.into(), WriteQuota::new(per_s, now));
    }
    quotas[tenant].take(writes as u64, now).map_err(|wait| {
        let seconds = wait.as_secs_f64().ceil();
        let reason =
            format!("tenant `{tenant}` is over its quota of {per_s} writes a second; send it again in {seconds} s");
        (StatusCode::TOO_MANY_REQUESTS, reason)
    })
}

static CALLS: Turns = Turns::new(limits::ADMIN_REQUESTS, limits::CALLS_OF_A_TENANT);

/// A request that waits for its turn keeps a connection. One tenant must not take them all, and some stay free for pauses.
pub fn admit(role: &Role) -> Result<Turn, Refusal> {
    let too_many = |reason| (StatusCode::TOO_MANY_REQUESTS, reason);
    let own = match role {
        Role::Operator => None,
        Role::Tenant(tenant) => Some(CALLS.of(tenant).try_acquire_owned().map_err(|_| {
            too_many(format!("tenant `{tenant}` already has {} requests under way", limits::CALLS_OF_A_TENANT))
        })?),
    };
    let any = CALLS.all.try_acquire();
    let any = any.map_err(|_| too_many(format!("{} requests are under way already", limits::ADMIN_REQUESTS)))?;
    Ok((own, Some(any)))
}

/// Bounds the requests of one kind that are under way. Further ones wait.
pub struct Turns {
    all: Semaphore,
    for_one: usize,
    by_tenant: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

pub type Turn = (Option<OwnedSemaphorePermit>, Option<SemaphorePermit<'static>>);

impl Turns {
    pub const fn new(in_all: usize, for_one: usize) -> Self {
        Self { all: Semaphore::const_new(in_all), for_one, by_tenant: Mutex::new(BTreeMap::new()) }
    }

    /// `is_one_of_many` leaves turns for the other tenants.
    pub async fn take(&'static self, tenant: &str, is_one_of_many: bool) -> Turn {
        let own = if is_one_of_many { self.of(tenant).acquire_owned().await.ok() } else { None };
        (own, self.all.acquire().await.ok())
    }

    fn of(&self, tenant: &str) -> Arc<Semaphore> {
        let mut by_tenant = self.by_tenant.lock();
        by_tenant.retain(|_, turns| Arc::strong_count(turns) > 1);
        by_tenant.entry(tenant.into()).or_insert_with(|| Semaphore::new(self.for_one).into()).clone()
    }
}
