//! Tests the index against a model of plain sets, and against damaged files. Other modules' tests use its helpers too.

use std::{cell::RefCell, collections::BTreeSet, fs, os::unix::fs::MetadataExt, rc::Rc};

use fastrand::Rng;

use super::*;
use crate::device::{Digest, DigestKey};

pub type Keys = BTreeSet<DigestKey>;
/// Each audience's members, and those that a rollback would bring back.
pub type Model = BTreeMap<String, (Keys, Option<Keys>)>;

/// With these sizes, an index of a few ids has partitions and overlays.
pub const TINY: Sizes = Sizes { small_index_bytes: 0, partition_bytes: 1 << 20, least_overlay_ids: 60 };

pub fn digest(id: u32) -> Digest {
    Digest::of(format!("device-{id}"))
}

pub fn keys(ids: impl IntoIterator<Item = u32>) -> Keys {
    ids.into_iter().map(|id| digest(id).key()).collect()
}

pub fn store(path: &Path, name: &str, ids: impl IntoIterator<Item = u32>) {
    import(update(path, Sizes::default()), name, keys(ids), Mode::Replace);
}

pub fn update(path: &Path, sizes: Sizes) -> Update {
    let mut update = Update::begin(path.into()).unwrap();
    update.sizes = sizes;
    update
}

pub fn import(update: Update, name: &str, keys: Keys, mode: Mode) {
    update.import(&incoming(&[(name.into(), keys)].into()), mode, |_| true, 0).unwrap();
}

/// Builds one import of several audiences, each given by its keys.
fn incoming(audiences: &BTreeMap<String, Keys>) -> Incoming {
    let lists = Vec::from_iter(audiences.values().map(|keys| Vec::from_iter(keys.iter().copied())));
    Incoming::of(&Vec::from_iter(audiences.keys().zip(&lists).map(|(name, keys)| (&name[..], &keys[..])))).unwrap()
}

#[track_caller]
fn assert_holds(path: &Path, model: &Model, seed: u64) {
    let index = Index::open(path.into()).unwrap();
    index.verify().unwrap();
    let all = index.read(KeyRange::ALL, &index.catalog.sets()).unwrap();
    let read = |set| Keys::from_iter(all.sets.get(&set).into_iter().flatten().map(|at| all.keys[at as usize]));
    let both = |(name, audience): (&String, &Audience)| {
        let current = read(SetId::members(name));
        let previous = audience.rollback_set(name).map(|set| &current ^ &read(set));
        let sizes = (audience.current.ids as usize, audience.previous.map(|it| it.ids as usize));
        assert_eq!(sizes, (current.len(), previous.as_ref().map(Keys::len)), "seed {seed}");
        (name.clone(), (current, previous))
    };
    assert_eq!(&Model::from_iter(index.audiences().iter().map(both)), model, "seed {seed}");

    let current: Keys = model.values().flat_map(|(current, _)| current).copied().collect();
    assert_eq!(index.current_ids(), current.len() as u64, "seed {seed}");
    if index.catalog.overlays.is_empty() && index.partition_bits() == 0 {
        let previous: Keys = model.values().flat_map(|(_, previous)| previous).flatten().copied().collect();
        assert_eq!(index.catalog.parts().map(|part| part.ids as usize).sum::<usize>(), (&current | &previous).len());
    }
}

/// Applies an import to the model. Returns the changes that it should report, or `None` if it should be refused.
fn import_into(model: &mut Model, offered: &BTreeMap<String, Keys>, mode: Mode, force: bool) -> Option<Vec<Change>> {
    let mut next = model.clone();
    let mut changes = Vec::new();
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

/// Returns some of 150 ids. The first few have the fingerprints of others.
pub fn random_keys(random: &mut Rng) -> Keys {
    let key = |id: u32| if id < 3 { DigestKey(digest(id + 3).key().0 ^ 1) } else { digest(id).key() };
    let most = random.choice([3, 12, 120]).unwrap();
    (0..random.u32(..most)).map(|_| key(random.u32(..150))).collect()
}

/// Makes one random change to the index and to the model. Returns false if both refuse it.
pub fn change_at_random(update: Update, model: &mut Model, random: &mut Rng) -> bool {
    let name = |random: &mut Rng| format!("a{}", random.u8(0..4));
    match (random.u8(0..16), name(random)) {
        (0, name) => {
            let deleted = model.remove(&name).map(|(current, _)| current.len() as u64);
            assert_eq!(update.delete(&name).ok().map(|change| change.before), deleted);
            deleted.is_some()
        }
        (1..=4, name) => {
            let sizes = model.get_mut(&name).and_then(|(current, previous)| {
                std::mem::swap(current, previous.as_mut()?);
                Some((previous.as_ref()?.len() as u64, current.len() as u64))
            });
            assert_eq!(update.rollback(&name).ok().map(|it| (it.before, it.after)), sizes);
            sizes.is_some()
        }
        _ => {
            let mode = [Mode::Replace, Mode::Add, Mode::Remove][random.usize(..3)];
            let force = random.bool();
            let offered = (0..random.u8(1..4)).map(|_| (name(random), random_keys(random))).collect();
            let expected = import_into(model, &offered, mode, force);
            assert_eq!(update.import(&incoming(&offered), mode, |_| force, 0).ok(), expected);
            expected.is_some()
        }
    }
}

#[test]
fn imports_rollbacks_and_deletions_do_what_they_do_to_plain_sets() {
    let mut refusals = 0;
    let mut versions_with_overlays = 0;
    for seed in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let mut random = Rng::with_seed(seed);
        let path = path(folder.path(), "shop");
        let sizes = if seed % 4 == 0 { Sizes::default() } else { TINY };
        let mut model = Model::new();
        for _ in 0..30 {
            refusals += u32::from(!change_at_random(update(&path, sizes), &mut model, &mut random));
            assert_holds(&path, &model, seed);
            versions_with_overlays += u32::from(Index::open(path.clone()).unwrap().catalog.overlays.len() > 1);
        }
    }
    assert!(
        refusals > 20 && versions_with_overlays > 20,
        "{refusals} refusals, {versions_with_overlays} with overlays"
    );
}

#[test]
fn a_replacement_may_lose_30_percent_and_no_more() {
    assert_eq!(
        [(100, 70), (0, 0), (1, 9)].map(|(before, after)| check_shrinkage("a", before, after).is_ok()),
        [true; 3]
    );
    let refusal = check_shrinkage("blocked", 1000, 699).unwrap_err().to_string();
    assert!(["`blocked`", "1000", "699", "--force"].iter().all(|part| refusal.contains(part)), "{refusal}");
}

#[test]
fn a_rollback_brings_back_the_time_of_the_import() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    for (id, now) in [(1, 100), (2, 200)] {
        update(&path, TINY).import(&incoming(&[("a".into(), keys([id]))].into()), Mode::Add, |_| false, now).unwrap();
    }
    update(&path, TINY).rollback("a").unwrap();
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
fn a_small_change_is_appended_and_a_crash_at_any_point_leaves_the_old_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    import(update(&path, TINY), "a", keys(0..40_000), Mode::Replace);
    let before = fs::read(&path).unwrap();
    let open_before = Index::open(path.clone()).unwrap();
    import(update(&path, TINY), "a", keys([3, 20_000, 50_000]), Mode::Remove);
    let after = fs::read(&path).unwrap();
    assert!(after[44..].starts_with(&before[44..]) && after.len() < before.len() + 20_000);
    assert_eq!(open_before.read(KeyRange::ALL, &open_before.catalog.sets()).unwrap().keys.len(), 40_000);
    assert_eq!(Index::open(path.clone()).unwrap().current_ids(), 39_998);

    for end in (before.len()..=after.len()).step_by(997) {
        fs::write(&path, [&before[..44], &after[44..end]].concat()).unwrap();
        assert_eq!(Index::open(path.clone()).unwrap().current_ids(), 40_000);
        // A copy that is cut short is never taken for the version before.
        fs::write(folder.path().join("cut"), &after[..end.min(after.len() - 2)]).unwrap();
        assert!(Index::open(folder.path().join("cut")).is_err());
    }
    import(update(&path, TINY), "a", keys([7]), Mode::Remove);
    assert_holds(&path, &[("a".into(), (keys((0..40_000).filter(|&id| id != 7)), Some(keys(0..40_000))))].into(), 0);
}

#[test]
fn a_file_with_another_name_is_never_changed_and_unused_bytes_do_not_pile_up() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    import(update(&path, TINY), "a", keys(0..100), Mode::Replace);
    let backup = folder.path().join("backup");
    fs::hard_link(&path, &backup).unwrap();
    import(update(&path, TINY), "a", keys([100]), Mode::Add);
    assert_eq!([&path, &backup].map(|path| Index::open(path.clone()).unwrap().current_ids()), [101, 100]);

    File::options().write(true).open(&path).unwrap().set_len(5 << 20).unwrap();
    import(update(&path, TINY), "a", keys([101]), Mode::Add);
    assert!(fs::metadata(&path).unwrap().size() < 50_000);
}

#[test]
fn a_deleted_audiences_ids_leave_the_file_and_untouched_partitions_keep_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    import(update(&path, TINY), "a", keys(0..1000), Mode::Replace);
    import(update(&path, TINY), "secret", keys([5000]), Mode::Replace);
    let has_the_id = || fs::read(&path).unwrap().windows(16).any(|bytes| bytes == digest(5000).key().0.to_be_bytes());
    let partitions = || Index::open(path.clone()).unwrap().catalog.partitions.clone();
    let before = partitions();
    assert!(has_the_id());
    update(&path, TINY).delete("secret").unwrap();
    assert!(!has_the_id() && partitions() == before);
}

/// A file that another publisher changes just before each of the first commits.
struct Contended {
    path: PathBuf,
    rivals: RefCell<Vec<Rival>>,
    /// The first partition of each version that was offered.
    offered: Rc<RefCell<Vec<u64>>>,
}

type Rival = Box<dyn FnOnce(Update)>;

impl Destination for Contended {
    fn latest(&self) -> anyhow::Result<Index> {
        Ok(Index::open(self.path.clone())?)
    }

    fn commit(&self, base: &Index, new: &Index, draft: &mut Draft) -> anyhow::Result<bool> {
        self.offered.borrow_mut().push(new.catalog.partitions[0].id);
        if let Some(rival) = self.rivals.borrow_mut().pop() {
            // The rival is on another machine, and so has its own draft and its own lock.
            let elsewhere = self.path.with_file_name("elsewhere.index");
            fs::copy(&self.path, &elsewhere)?;
            rival(update(&elsewhere, Sizes { least_overlay_ids: 500, ..TINY }));
            fs::rename(elsewhere, &self.path)?;
        }
        let is_latest = self.latest()?.catalog.changes == base.catalog.changes;
        Ok(is_latest && draft.save(base, new).map(|()| true)?)
    }
}

#[test]
fn changes_that_others_make_meanwhile_are_kept_and_small_ones_do_not_make_a_large_one_start_again() {
    let mut rebased = 0;
    for seed in 0..30 {
        let folder = tempfile::tempdir().unwrap();
        let mut random = Rng::with_seed(seed);
        let path = path(folder.path(), "shop");
        let mut model = Model::new();
        for name in ["a0", "a1", "large"] {
            let offered = [(name.into(), keys(0..random.u32(50..150)))].into();
            import_into(&mut model, &offered, Mode::Replace, true);
            update(&path, TINY).import(&incoming(&offered), Mode::Replace, |_| true, 0).unwrap();
        }
        let model = Rc::new(RefCell::new(model));
        let rival = |_| {
            let mut random = random.fork();
            let model = model.clone();
            Box::new(move |update| _ = change_at_random(update, &mut model.borrow_mut(), &mut random)) as Rival
        };
        let offered = Rc::<RefCell<Vec<u64>>>::default();
        let contended = Contended {
            path: path.clone(),
            rivals: Vec::from_iter((0..3).map(rival)).into(),
            offered: offered.clone(),
        };
        let mut update = Update::begin_shared(path.clone(), Box::new(contended)).unwrap();
        update.sizes = TINY;
        // Half of the runs add to an audience that the rivals change too.
        let (name, mode) = if seed % 2 == 0 { ("large", Mode::Replace) } else { ("a1", Mode::Add) };
        import(update, name, keys(1000..2000), mode);

        import_into(&mut model.borrow_mut(), &[(name.into(), keys(1000..2000))].into(), mode, true);
        assert_holds(&path, &model.borrow(), seed);
        rebased += offered.borrow().windows(2).filter(|pair| pair[0] == pair[1]).count();
    }
    assert!(rebased > 10, "{rebased}");
}

#[test]
fn a_small_change_that_a_replacement_overrides_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let path = path(folder.path(), "shop");
    import(update(&path, TINY), "a", keys(0..100), Mode::Replace);
    let rival: Rival = Box::new(|update| import(update, "a", keys([500, 1500]), Mode::Add));
    let contended = Contended { path: path.clone(), rivals: vec![rival].into(), offered: Rc::default() };
    let mut update = Update::begin_shared(path.clone(), Box::new(contended)).unwrap();
    update.sizes = TINY;
    import(update, "a", keys(1000..2000), Mode::Replace);
    assert_holds(&path, &[("a".into(), (keys(1000..2000), Some(keys(0..100))))].into(), 0);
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
