use std::{collections::BTreeSet, fs};

use super::*;
use crate::device::Digest;

type Keys = BTreeSet<DigestKey>;

pub fn digest(id: u32) -> Digest {
    Digest::of(format!("device-{id}"))
}

pub fn store(path: &Path, name: &str, ids: impl IntoIterator<Item = u32>) {
    let incoming = Incoming::single(name, Vec::from_iter(keys(ids)));
    Update::begin(path.into()).unwrap().import(&incoming, Mode::Replace, true, 0).unwrap();
}

/// Several audiences in one import, each given by its keys.
fn incoming(audiences: &BTreeMap<String, Keys>) -> Incoming {
    let keys = Vec::from_iter(audiences.values().flatten().copied().collect::<Keys>());
    let places = |members: &Keys| members.iter().map(|key| keys.binary_search(key).unwrap() as u32).collect();
    let audiences = audiences.iter().map(|(name, members)| (name.clone(), places(members))).collect();
    Incoming { keys, audiences }
}

fn keys(ids: impl IntoIterator<Item = u32>) -> Keys {
    ids.into_iter().map(|id| digest(id).key()).collect()
}

/// Each audience's members, and those that a rollback would bring back.
type Model = BTreeMap<String, (Keys, Option<Keys>)>;

#[track_caller]
fn assert_holds(path: &Path, model: &Model, seed: u64) {
    let index = Index::open(path.into()).unwrap();
    index.verify().unwrap();
    let dictionary: Vec<DigestKey> = index.keys().map(Result::unwrap).collect();
    let read = |members: &Members| {
        let keys: Keys = index.segments(members).flat_map(Result::unwrap).map(|at| dictionary[at as usize]).collect();
        assert_eq!(members.ids, keys.len() as u64, "seed {seed}");
        keys
    };
    let both = |audience: &Audience| (read(&audience.current), audience.previous.as_deref().map(read));
    let stored: Model = index.audiences().iter().map(|(name, audience)| (name.clone(), both(audience))).collect();
    assert_eq!(&stored, model, "seed {seed}");

    let current: Keys = model.values().flat_map(|(current, _)| current).copied().collect();
    let previous: Keys = model.values().flat_map(|(_, previous)| previous).flatten().copied().collect();
    assert_eq!(dictionary, Vec::from_iter(&current | &previous), "seed {seed}");
    assert_eq!(read(index.retired()), &previous - &current, "seed {seed}");
}

/// The changes that the import should report, or `None` if it should be refused.
fn import_into(model: &mut Model, offered: &BTreeMap<String, Keys>, mode: Mode, force: bool) -> Option<Vec<Change>> {
    let (mut next, mut changes) = (model.clone(), Vec::new());
    for (name, ids) in offered {
        let previous = model.get(name).map(|(current, _)| current.clone());
        let before = previous.clone().unwrap_or_default();
        let after = match mode {
            Mode::Replace if !force && ids.len() * 10 < before.len() * 7 => return None,
            Mode::Replace => ids.clone(),
            Mode::Add => &before | ids,
            Mode::Remove => previous.as_ref()? - ids,
        };
        changes.push(Change { name: name.clone(), before: before.len() as u64, after: after.len() as u64 });
        next.insert(name.clone(), (after, previous));
    }
    *model = next;
    Some(changes)
}

#[test]
fn imports_rollbacks_and_deletions_do_what_they_do_to_plain_sets() {
    let mut refusals = 0;
    for seed in 0..20 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (path, mut model) = (path(folder.path(), "shop"), Model::new());
        let name = |random: &mut fastrand::Rng| format!("a{}", random.u8(0..4));
        for _ in 0..25 {
            let update = Update::begin(path.clone()).unwrap();
            match (random.u8(0..8), name(&mut random)) {
                (0, name) => {
                    let deleted = model.remove(&name).map(|(current, _)| current.len() as u64);
                    assert_eq!(update.delete(&name).ok().map(|change| change.before), deleted, "seed {seed}");
                }
                (1 | 2, name) => {
                    let sizes = model.get_mut(&name).and_then(|(current, previous)| {
                        std::mem::swap(current, previous.as_mut()?);
                        Some((previous.as_ref()?.len() as u64, current.len() as u64))
                    });
                    assert_eq!(update.rollback(&name).ok().map(|it| (it.before, it.after)), sizes, "seed {seed}");
                }
                _ => {
                    let (mode, force) = ([Mode::Replace, Mode::Add, Mode::Remove][random.usize(..3)], random.bool());
                    let offered = (0..random.u8(1..4))
                        .map(|_| (name(&mut random), keys((0..random.u32(0..80)).map(|_| random.u32(0..150)))))
                        .collect();
                    let expected = import_into(&mut model, &offered, mode, force);
                    refusals += u32::from(expected.is_none());
                    assert_eq!(update.import(&incoming(&offered), mode, force, 0).ok(), expected, "seed {seed}");
                }
            }
            assert_holds(&path, &model, seed);
        }
    }
    assert!(refusals > 20);
}

#[test]
fn a_replacement_may_lose_30_percent_and_no_more() {
    assert_eq!(
        [(100, 70), (0, 0), (1, 9)].map(|(before, after)| check_shrinkage("a", before, after).is_ok()),
        [true; 3]
    );
    let refusal = check_shrinkage("blocked", 1000, 699).unwrap_err();
    assert!(["`blocked`", "1000", "699", "--force"].iter().all(|part| refusal.contains(part)), "{refusal}");
}

#[test]
fn a_rollback_brings_back_the_time_of_the_import() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    let update = || Update::begin(path.clone()).unwrap();
    for (id, now) in [(1, 100), (2, 200)] {
        update().import(&Incoming::single("a", vec![digest(id).key()]), Mode::Add, false, now).unwrap();
    }
    update().rollback("a").unwrap();
    assert_eq!(Index::open(path).unwrap().audiences()["a"].current.imported_at, 100);
}

#[test]
fn any_changed_byte_and_any_cut_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    store(&path, "a", 20..22);
    store(&path, "a", 0..5);
    store(&path, "b", 3..9);
    let good = fs::read(&path).unwrap();
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 0x10;
        for bad in [&changed[..], &good[..at]] {
            fs::write(&path, bad).unwrap();
            assert!(Index::open(path.clone()).and_then(|index| index.verify()).is_err(), "byte {at}");
        }
    }
}

#[test]
fn a_second_update_at_the_same_time_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let first = Update::begin(path(folder.path(), "shop")).unwrap();
    let second = Update::begin(path(folder.path(), "shop"));
    assert!(second.err().unwrap().to_string().contains("another import"));
    assert!(Update::begin(path(folder.path(), "other")).is_ok());
    drop(first);
    assert!(Update::begin(path(folder.path(), "shop")).is_ok());
}
