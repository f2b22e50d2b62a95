//! Finds a request's people. Each tenant has its own people, so one request may match a person in several tenants.

use std::{ops::Range, sync::Arc};

use smallvec::SmallVec;

use super::ChannelPlan;
use crate::{
    audience::{Row, Table},
    device::{IdKind, Ids},
    people::{PeopleTable, PersonInTable, PersonRef, Profile},
};

/// The people of one tenant that has strategies on a channel.
pub struct TenantPeople {
    pub tenant: &'static str,
    pub table: Arc<PeopleTable>,
    /// The bits of the tenant's imported audiences in a row.
    pub(super) audience_bits: Range<usize>,
}

/// One person who has an id of the request.
#[derive(Clone, Copy, Debug)]
struct Found {
    /// An index into the channel's people.
    tenant: u32,
    /// The most preferred kind among the request's ids that this person has.
    kind: IdKind,
    person: PersonRef,
    key: u64,
}

/// The people who have ids of one request. The first that is listed for a tenant is the request's person there.
#[derive(Debug, Default)]
pub struct FoundPeople {
    /// The people found, grouped by tenant in the order of `ChannelPlan::people`.
    found: SmallVec<[Found; 4]>,
    today: i32,
}

impl FoundPeople {
    pub fn find(plan: &ChannelPlan, ids: &Ids, today: i32) -> Self {
        let mut found = SmallVec::<[Found; 4]>::new();
        for (TenantPeople { table, .. }, tenant) in plan.people.iter().zip(0..) {
            let first = found.len();
            for (kind, id) in ids.with_kinds() {
                let Some(person) = table.find(id) else { continue };
                let own = &mut found[first..];
                let position = own.iter().position(|other| other.person == person).unwrap_or(own.len());
                match own.get_mut(position) {
                    Some(same) => same.kind = same.kind.min(kind),
                    None => found.push(Found { tenant, kind, person, key: table.person(person).key() }),
                }
                if found[first + position].kind < found[first].kind {
                    found.swap(first, first + position);
                }
            }
        }
        Self { found, today }
    }

    /// Returns the fingerprints of the people's ids that the request does not have, each with its tenant.
    pub fn other_ids<'a>(&self, plan: &'a ChannelPlan, ids: &'a Ids) -> impl Iterator<Item = (&'a TenantPeople, u64)> {
        self.found.iter().flat_map(move |found| {
            let people = &plan.people[found.tenant as usize];
            let others = people.table.person(found.person).fingerprints().filter(|id| !ids.all().contains(id));
            others.map(move |id| (people, id))
        })
    }

    /// Adds to the request's row each tenant's audiences that its people are in by their other ids.
    pub fn add_audiences(&self, plan: &ChannelPlan, table: &Table, ids: &Ids, row: &mut Row, spare: &mut Row) {
        for (people, id) in self.other_ids(plan, ids).filter(|(people, _)| !people.audience_bits.is_empty()) {
            table.add_audiences(id, people.audience_bits.clone(), row, spare);
        }
    }

    /// Returns the position of the request's person for a tenant, which is given as an index into the channel's people.
    #[inline]
    pub(super) fn position(&self, tenant: Option<u32>) -> Option<u32> {
        let tenant = tenant?;
        let position = self.found.partition_point(|found| found.tenant < tenant);
        self.found.get(position).filter(|found| found.tenant == tenant).map(|_| position as u32)
    }

    pub(super) fn key_at(&self, position: u32) -> u64 {
        self.found[position as usize].key
    }

    /// Returns the key of the request's person for a tenant.
    pub fn key(&self, tenant: Option<u32>) -> Option<u64> {
        self.position(tenant).map(|position| self.key_at(position))
    }

    /// Returns the request's person for a tenant.
    #[inline]
    pub fn person<'a>(&self, plan: &'a ChannelPlan, tenant: Option<u32>) -> Option<PersonInTable<'a>> {
        let found = self.found[self.position(tenant)? as usize];
        Some(plan.people[found.tenant as usize].table.person(found.person))
    }

    /// Returns the attributes of the request's person for a tenant. They are all missing if there is none.
    #[inline(always)]
    pub fn profile<'a>(&self, plan: &'a ChannelPlan, tenant: Option<u32>) -> Profile<'a> {
        // This runs for every strategy in play, so a request with no person skips the search for one.
        if self.found.is_empty() {
            return Profile::default();
        }
        self.person(plan, tenant).map_or_else(Profile::default, |person| person.profile(self.today))
    }
}
