//! Tests counts and exports against plain sets, and on damaged files.

use std::{collections::BTreeSet, fs, os::unix::fs::FileExt, path::Path};

use super::*;
use crate::{
    audience::index::{
        self, Incoming, Mode, Update,
        tests::{digest, store},
    },
    device::DigestKey,
};

fn random_expression(random: &mut fastrand::Rng, names: &[&str], depth: u32) -> Expression {
    let part = |random: &mut fastrand::Rng| random_expression(random, names, depth - 1);
    match if depth == 0 { 0 } else { random.u8(0..4) } {
        0 => Expression::Audience(names[random.usize(..names.len())].into()),
        1 => Expression::Not(Box::new(part(random))),
        2 => Expression::And((0..random.u8(2..4)).map(|_| part(random)).collect()),
        _ => Expression::Or((0..random.u8(2..4)).map(|_| part(random)).collect()),
    }
}

fn count(path: &Path, expression: &Expression) -> Result<u64, SelectionError> {
    Ok(Selection::new(&Index::open(path.into())?, expression)?.count()?)
}

/// Returns the keys that were exported, even if the export then failed, and the export's result.
fn export(path: &Path, expression: &Expression) -> (Vec<DigestKey>, Result<(), SelectionError>) {
    let mut keys = Vec::new();
    let outcome = Index::open(path.into()).map_err(SelectionError::from).and_then(|index| {
        Selection::new(&index, expression)?.for_each(|digest| {
            keys.push(digest.key());
            Ok(())
        })
    });
    (keys, outcome)
}

#[test]
fn counts_and_exports_agree_with_plain_sets() {
    let names = ["a", "b", "c", "d"];
    for seed in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let path = index::path(folder.path(), "shop");
        let mut model = BTreeMap::new();
        // Twice each, so that the index also has ids that are kept only for a rollback.
        for name in names.repeat(2) {
            let ids: BTreeSet<u32> = (0..random.u32(0..120)).map(|_| random.u32(0..200)).collect();
            store(&path, name, ids.clone());
            model.insert(name, ids);
        }
        let universe: BTreeSet<u32> = model.values().flatten().copied().collect();
        for _ in 0..40 {
            let expression = random_expression(&mut random, &names, 3);
            let holding = universe.iter().filter(|id| expression.holds(&|name| model[name.as_str()].contains(id)));
            let expected = Vec::from_iter(holding.map(|&id| digest(id).key()).collect::<BTreeSet<_>>());
            assert_eq!(count(&path, &expression).unwrap(), expected.len() as u64, "seed {seed}: {expression:?}");
            let (exported, outcome) = export(&path, &expression);
            assert!(outcome.is_ok() && exported == expected, "seed {seed}: {expression:?}");
        }
    }
}

#[test]
fn a_changed_byte_gives_the_right_answer_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = index::path(folder.path(), "shop");
    for (name, ids) in [("a", 20..23), ("a", 0..6), ("b", 4..9)] {
        store(&path, name, ids);
    }
    let expression = Expression::parse("not (a and b)").unwrap();
    let good = fs::read(&path).unwrap();
    let (expected, _) = export(&path, &expression);
    assert_eq!(expected.len(), 7);
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 1;
        fs::write(&path, changed).unwrap();
        assert!(count(&path, &expression).ok().is_none_or(|count| count == 7), "byte {at}");
        let (exported, outcome) = export(&path, &expression);
        assert_eq!(exported, if outcome.is_ok() { &expected[..] } else { &[] }, "byte {at}");
    }
}

#[test]
fn bitmaps_of_several_segments_are_read_and_checked_a_segment_at_a_time() {
    const EDGE: u32 = 1 << SEGMENT_BITS;
    const IDS: u32 = EDGE + 100_000;
    let is_in = |name: &str, id: u32| match name {
        "even" => id.is_multiple_of(2),
        "early" => id < EDGE && !id.is_multiple_of(3),
        _ => [EDGE - 1, EDGE, IDS - 1].contains(&id),
    };
    let names = ["even", "early", "edges"];
    let folder = tempfile::tempdir().unwrap();
    let path = index::path(folder.path(), "shop");
    let key = |id: u32| DigestKey(u128::from(id) << 96);
    let mut incoming = Incoming::single("even", (0..IDS).map(key).collect());
    Update::begin(path.clone()).unwrap().import(&incoming, Mode::Replace, |_| false, 0).unwrap();
    let positions = |name| RoaringBitmap::from_sorted_iter((0..IDS).filter(|&id| is_in(name, id))).unwrap();
    incoming.audiences = names.map(|name| (name.into(), positions(name))).into();
    Update::begin(path.clone()).unwrap().import(&incoming, Mode::Replace, |_| true, 0).unwrap();

    for source in ["edges and not early", "not (even and early)"] {
        let expression = Expression::parse(source).unwrap();
        let universe = (0..IDS).filter(|&id| names.iter().any(|name| is_in(name, id)));
        let expected = Vec::from_iter(universe.filter(|&id| expression.holds(&|name| is_in(name, id))).map(key));
        assert_eq!(count(&path, &expression).unwrap(), expected.len() as u64, "{source}");
        assert!(export(&path, &expression).0 == expected, "{source}");
    }

    // `early` comes first after the dictionary.
    let within_early = u64::from(IDS) * 16 + 50_000;
    fs::File::options().write(true).open(&path).unwrap().write_all_at(&[0xff; 4], within_early).unwrap();
    let damaged = Expression::parse("early").unwrap();
    assert!(count(&path, &damaged).unwrap_err().to_string().contains("damaged"));
    assert!(matches!(export(&path, &damaged), (exported, Err(_)) if exported.is_empty()));
    assert_eq!(count(&path, &Expression::parse("even").unwrap()).unwrap(), u64::from(IDS / 2));
}
