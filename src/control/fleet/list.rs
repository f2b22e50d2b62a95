//! A set that any node may change, and that all come to agree on: the pauses, and the blocked ids.
//!
//! A change is in force on its own node at once, whatever state Redis is in, and is kept apart until Redis has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{control::saved, store::redis::FleetStore};

const HASH: &str = "lists";
const TRIES: usize = 20;

#[derive(Clone)]
pub struct List<T> {
    /// Of its files, and of its topic.
    name: &'static str,
    pub items: Arc<BTreeSet<T>>,
    /// Whether each is to be in the set. `None` if the list is this node's alone.
    unshared: Option<Arc<BTreeMap<T, bool>>>,
    /// Of what Redis had when last asked.
    token: Option<String>,
    edition: Option<Edition>,
    /// The items that `include_fleets` added, and that this node's files did not have.
    from_the_fleet: Arc<BTreeSet<T>>,
    /// Rises with every change that the files should have.
    revision: u64,
    saved_revision: u64,
}

/// Tells a list that others have changed from one that Redis has lost, or brought back from an older snapshot.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Edition {
    /// Drawn when Redis is first given the list.
    series: u32,
    number: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<T: Ord> {
    edition: Edition,
    items: BTreeSet<T>,
}

/// What Redis has, now that it has been told of these changes.
pub struct Agreed<T> {
    items: BTreeSet<T>,
    told: Arc<BTreeMap<T, bool>>,
    token: String,
    edition: Edition,
}

fn apply<T: Ord + Clone>(changes: &BTreeMap<T, bool>, items: &mut BTreeSet<T>) {
    for (item, &is_in) in changes {
        _ = if is_in { items.insert(item.clone()) } else { items.remove(item) };
    }
}

impl<T: Ord + Clone + Serialize + DeserializeOwned> List<T> {
    pub fn read(name: &'static str, data_dir: &Path, is_shared: bool) -> Result<Self> {
        let path = data_dir.join(format!("{name}.json"));
        let remedy = || format!("cannot read {}; deleting it undoes all that it lists", path.display());
        let items: BTreeSet<T> = saved::read(&path).with_context(remedy)?.unwrap_or_default();
        // With no such file the node has not shared the list before, and brings all of it.
        let unshared = saved::read::<Vec<_>>(&path.with_extension("unshared")).ok().flatten();
        let unshared = unshared.unwrap_or_else(|| items.iter().map(|item| (item.clone(), true)).collect());
        Ok(Self {
            name,
            items: items.into(),
            unshared: is_shared.then(|| Arc::new(unshared.into_iter().collect())),
            token: None,
            edition: saved::read(&path.with_extension("edition")).ok().flatten(),
            from_the_fleet: Arc::default(),
            revision: 0,
            saved_revision: 0,
        })
    }

    /// Adds what Redis has, and changes nothing there. The next agreement settles what really belongs in the list.
    pub fn include_fleets(&mut self, fleet_store: FleetStore) -> Result<()> {
        if self.is_shared()
            && let Some(stored) = self.stored(fleet_store)?
        {
            self.from_the_fleet = Arc::new(&stored.items - &self.items);
            self.include(self.from_the_fleet.clone());
        }
        Ok(())
    }

    /// Takes the place of `earlier`, which was read from the same files before they last changed.
    pub fn succeed(&mut self, earlier: &Self) {
        self.revision = earlier.revision + 1;
        self.include(earlier.from_the_fleet.clone());
    }

    fn include(&mut self, more: Arc<BTreeSet<T>>) {
        let is_removed = |item: &T| self.unshared.as_ref().is_some_and(|unshared| unshared.get(item) == Some(&false));
        let more = Vec::from_iter(more.iter().filter(|item| !is_removed(item)).cloned());
        self.revision += u64::from(!more.is_empty());
        Arc::make_mut(&mut self.items).extend(more);
    }

    pub fn is_saved(&self) -> bool {
        self.saved_revision == self.revision
    }

    /// Records that `copy`, a clone of this list, has been saved.
    pub fn mark_saved(&mut self, copy: &Self) {
        self.saved_revision = copy.revision;
    }

    pub fn save(&self, data_dir: &Path) -> io::Result<()> {
        let path = data_dir.join(format!("{}.json", self.name));
        match &self.unshared {
            Some(unshared) => saved::write(&path.with_extension("unshared"), &Vec::from_iter(unshared.iter()))?,
            None => drop(std::fs::remove_file(path.with_extension("unshared"))),
        }
        saved::write(&path, &*self.items)?;
        self.edition.iter().try_for_each(|edition| saved::write(&path.with_extension("edition"), edition))
    }

    pub fn is_shared(&self) -> bool {
        self.unshared.is_some()
    }

    pub fn change(&mut self, changes: BTreeMap<T, bool>) {
        self.revision += 1;
        apply(&changes, Arc::make_mut(&mut self.items));
        self.unshared.iter_mut().for_each(|unshared| Arc::make_mut(unshared).extend(changes.clone()));
    }

    /// Tells Redis of the changes, and reads it. `None` if there is no news either way. Call it on a clone, so that the
    /// list can be changed meanwhile.
    pub fn agree(&self, fleet_store: FleetStore) -> Result<Option<Agreed<T>>> {
        let Some(told) = self.unshared.clone() else { return Ok(None) };
        for _ in 0..TRIES {
            let token = fleet_store.token(self.name)?;
            if told.is_empty() && (Some(&token) == self.token.as_ref() || token.is_empty() && self.items.is_empty()) {
                return Ok(None);
            }
            let stored = self.stored(fleet_store)?;
            let mut edition = stored.as_ref().map_or(Edition { series: fastrand::u32(..), number: 0 }, |it| it.edition);
            let mut items = stored.as_ref().map(|stored| stored.items.clone()).unwrap_or_default();
            let lost = self.edition.filter(|ours| ours.series != edition.series || ours.number > edition.number);
            // Which list is right cannot be told. Having both can only stop bids, and so spends nothing.
            if stored.is_none() || lost.is_some() {
                items.extend(self.items.iter().cloned());
            }
            apply(&told, &mut items);
            let is_behind = lost.is_some_and(|ours| ours.series == edition.series);
            if !is_behind && stored.is_some_and(|stored| stored.items == items) {
                return Ok(Some(Agreed { items, told, token, edition }));
            }
            edition.number = 1 + lost.map_or(0, |ours| ours.number).max(edition.number);
            let next = Stored { edition, items };
            let change = (HASH.into(), self.name.into(), serde_json::to_string(&next)?);
            if let Some(token) = fleet_store.commit(self.name, &token, &[change])? {
                if lost.is_some() {
                    tracing::warn!("Redis had lost some of what is {}, and has been given this node's too", self.name);
                }
                return Ok(Some(Agreed { items: next.items, told, token, edition }));
            }
        }
        bail!("other nodes keep changing it")
    }

    fn stored(&self, fleet_store: FleetStore) -> Result<Option<Stored<T>>> {
        Ok(fleet_store.get(HASH, self.name)?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn adopt(&mut self, Agreed { mut items, told, token, edition }: Agreed<T>) {
        if let Some(unshared) = &mut self.unshared {
            Arc::make_mut(unshared).retain(|item, is_in| told.get(item) != Some(is_in));
            apply(unshared, &mut items);
        }
        self.items = items.into();
        self.token = Some(token);
        self.edition = Some(edition);
        self.revision += 1;
    }
}
