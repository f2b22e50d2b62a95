//! Whether a device is in the live and remote audiences that its strategies depend on. Each such fact is unknown
//! until the store has said yes for one id of the device or of its people, or no for all of them.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::{audience::Row, device::mix};

/// An audience in a compiled expression.
#[derive(Clone, Copy, Debug)]
pub enum AudienceRef {
    /// An imported audience, by its bit in the `Row` that says which imported audiences have the device.
    Bit(u32),
    /// A live or remote audience, by its index in the channel's stored audiences.
    Stored(u32),
}

/// An audience whose members are kept in the store, and not in the in-memory table of imported audiences. It is either
/// live (changed an id at a time, with members that expire) or remote (imported whole into Redis).
#[derive(Debug)]
pub struct StoredAudience {
    pub tenant: &'static str,
    pub name: String,
    pub id: u64,
    /// True for a live audience, and false for a remote one.
    pub is_live: bool,
}

/// Returns the id under which an audience's members are stored. Stored data depends on it, so it can never change.
pub fn audience_id(tenant: &str, name: &str) -> u64 {
    xxh3_64(format!("{tenant}\n{name}").as_bytes())
}

/// Returns the key of one id in one live audience. A fingerprint is an id's 64-bit hash. The embedded store
/// and Redis both save the key, so the formula can never change.
pub fn live_member_key(audience_id: u64, fingerprint: u64) -> u64 {
    mix(fingerprint ^ audience_id)
}

/// One question to the store: is this id in these live audiences of one tenant, or in this one remote audience?
#[derive(Clone, Debug)]
pub struct Lookup {
    pub fingerprint: u64,
    pub tenant: &'static str,
    pub is_live: bool,
    /// Each audience's index in the channel's stored audiences, and its id.
    pub audiences: SmallVec<[(u32, u64); 2]>,
}

/// What is known so far about the audiences of one request's device.
#[derive(Debug)]
pub struct Facts {
    row: Row,
    /// The stored audiences that are being looked up, sorted by index.
    asked: Vec<LookupProgress>,
}

/// The progress of the lookups for one stored audience.
#[derive(Debug)]
struct LookupProgress {
    audience: u32,
    ids_unanswered: usize,
    found: bool,
}

impl Facts {
    pub fn new(row: Row) -> Self {
        Self { row, asked: Vec::new() }
    }

    /// Returns whether the device is in the audience, or `None` while that is unknown.
    pub fn value(&self, member: AudienceRef) -> Option<bool> {
        match member {
            AudienceRef::Bit(bit) => Some(self.row.has(bit)),
            AudienceRef::Stored(audience) => {
                let fact = &self.asked[self.index(audience)?];
                (fact.found || fact.ids_unanswered == 0).then_some(fact.found)
            }
        }
    }

    pub fn known(&self) -> impl Iterator<Item = (u32, bool)> {
        self.asked.iter().filter_map(|fact| Some((fact.audience, self.value(AudienceRef::Stored(fact.audience))?)))
    }

    fn index(&self, audience: u32) -> Option<usize> {
        self.asked.binary_search_by_key(&audience, |fact| fact.audience).ok()
    }

    /// Returns the lookups that settle the `wanted` audiences. They are independent, so they can all be sent at once.
    /// `ids_for` returns the fingerprints to look up for a tenant.
    pub fn ask(
        &mut self,
        mut wanted: Vec<u32>,
        stored: &[StoredAudience],
        ids_for: impl Fn(&str) -> SmallVec<[u64; 8]>,
    ) -> Vec<Lookup> {
        wanted.sort_unstable();
        wanted.dedup();
        let go_together = |&a: &u32, &b: &u32| {
            let a = &stored[a as usize];
            let b = &stored[b as usize];
            a.is_live && b.is_live && a.tenant == b.tenant
        };
        let mut lookups = Vec::new();
        for group in wanted.chunk_by(go_together) {
            let StoredAudience { tenant, is_live, .. } = stored[group[0] as usize];
            let fingerprints = ids_for(tenant);
            let fact = |&audience: &u32| LookupProgress { audience, ids_unanswered: fingerprints.len(), found: false };
            self.asked.extend(group.iter().map(fact));
            lookups.extend(fingerprints.iter().map(|&fingerprint| Lookup {
                fingerprint,
                tenant,
                is_live,
                audiences: group.iter().map(|&audience| (audience, stored[audience as usize].id)).collect(),
            }));
        }
        lookups
    }

    /// Takes the answer to a lookup: 1 or 0 for each of its audiences.
    pub fn learn(&mut self, lookup: &Lookup, answers: &[u32]) {
        for (&(audience, _), &answer) in lookup.audiences.iter().zip(answers) {
            if let Some(index) = self.index(audience) {
                let fact = &mut self.asked[index];
                fact.found |= answer != 0;
                fact.ids_unanswered = fact.ids_unanswered.saturating_sub(1);
            }
        }
    }
}
