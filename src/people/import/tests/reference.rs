//! A plain restatement of how rows become people, with no care for speed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Id, Linked, TestRow};
use crate::device::IdKind;

pub fn placeholders(rows: &[TestRow]) -> BTreeSet<Id> {
    let mut neighbours = BTreeMap::<Id, BTreeSet<Id>>::new();
    for row in rows {
        for &id in &row.ids {
            neighbours.entry(id).or_default().extend(row.ids.iter().filter(|&&other| other != id));
        }
    }
    neighbours.retain(|_, others| others.len() > 50 || others.iter().filter(|it| it.is_uid()).count() > 5);
    neighbours.into_keys().collect()
}

/// Gives the ids that have no owner yet to the owners of their neighbours, the nearest first.
fn spread(owners: &mut BTreeMap<Id, Id>, rows: &[TestRow]) {
    loop {
        let mut offers = Vec::new();
        for row in rows {
            for &owner in row.ids.iter().filter_map(|id| owners.get(id)) {
                let free = row.ids.iter().filter(|id| !owners.contains_key(id));
                offers.extend(free.map(|&id| (Reverse(row.seen), owner.md5, id, owner)));
            }
        }
        if offers.is_empty() {
            return;
        }
        offers.sort();
        offers.into_iter().for_each(|(.., id, owner)| _ = owners.entry(id).or_insert(owner));
    }
}

pub fn link(rows: &[TestRow]) -> BTreeSet<Linked> {
    let placeholders = placeholders(rows);
    let mut rows = rows.to_vec();
    rows.iter_mut().for_each(|row| row.ids.retain(|id| !placeholders.contains(id)));
    rows.retain(|row| !row.ids.is_empty());
    let mut newest = BTreeMap::<Id, u32>::new();
    for (&id, seen) in rows.iter().flat_map(|row| row.ids.iter().map(|id| (id, row.seen))) {
        newest.entry(id).and_modify(|other| *other = seen.max(*other)).or_insert(seen);
    }

    let mut owners = BTreeMap::from_iter(newest.keys().filter(|id| id.is_uid()).map(|&uid| (uid, uid)));
    spread(&mut owners, &rows);
    while let Some(&id) = newest.keys().find(|id| !owners.contains_key(id)) {
        owners.insert(id, id);
        spread(&mut owners, &rows);
    }

    let person = |&root: &Id| {
        let mut ids = Vec::from_iter(newest.keys().copied().filter(|id| owners[id] == root));
        ids.sort_by_key(|id| (!id.is_uid(), Reverse(newest[id]), id.md5));
        ids.truncate(50);
        let devices = ids.iter().filter(|id| !id.is_uid());
        let best_device = devices.min_by_key(|id| (id.kind, Reverse(newest[id]), id.md5)).unwrap_or(&root);
        let best_id =
            |row: &TestRow| *row.ids.iter().min_by_key(|id| (id.kind != IdKind::Uid, id.kind, id.md5)).unwrap();
        let own_rows = Vec::from_iter(rows.iter().filter(|row| owners[&best_id(row)] == root));
        let value = |attribute: usize| {
            let values = own_rows.iter().filter_map(|row| Some((Reverse(row.seen), row.values[attribute]?)));
            values.min().map(|(_, value)| value)
        };
        Linked { key: best_device.md5.fingerprint(), ids: ids.iter().copied().collect(), values: [0, 1].map(value) }
    };
    BTreeSet::from_iter(owners.values()).into_iter().map(person).collect()
}
