use std::{collections::BTreeSet, fs};

use super::*;
use crate::device::Digest;

pub fn digest(id: u32) -> Digest {
    Digest::of(&format!("device-{id}"))
}

pub fn store(path: &Path, name: &str, ids: impl IntoIterator<Item = u32>) {
    let keys: BTreeSet<DigestKey> = ids.into_iter().map(|id| digest(id).key()).collect();
    let incoming = Incoming::single(name, Vec::from_iter(keys));
    Update::begin(path.into()).unwrap().import(&incoming, Mode::Replace, true, 0).unwrap();
}

fn members(index: &Index, name: &str) -> BTreeSet<DigestKey> {
    let keys: Vec<DigestKey> = index.keys().map(Result::unwrap).collect();
    let segments = index.segments(&index.audiences()[name].current);
    segments.flat_map(Result::unwrap).map(|ordinal| keys[ordinal as usize]).collect()
}

#[test]
fn replacing_one_audience_keeps_the_others_and_drops_unused_ids() {
    for seed in 0..10 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let path = path(folder.path(), "shop");
        let mut model = BTreeMap::<String, BTreeSet<DigestKey>>::new();
        for _ in 0..8 {
            let name = format!("a{}", random.u8(0..4));
            let ids: Vec<u32> = (0..random.u32(1..200)).map(|_| random.u32(0..400)).collect();
            store(&path, &name, ids.clone());
            model.insert(name, ids.into_iter().map(|id| digest(id).key()).collect());

            let index = Index::open(path.clone()).unwrap();
            index.verify().unwrap();
            let stored = index.audiences().keys().map(|name| (name.clone(), members(&index, name))).collect();
            assert_eq!(model, stored, "seed {seed}");
            assert_eq!(
                index.ids() - index.catalog.retired.ids,
                model.values().flatten().collect::<BTreeSet<_>>().len() as u64,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn any_changed_byte_and_any_cut_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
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
