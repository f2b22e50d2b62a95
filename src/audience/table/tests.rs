//! Tests that the serving table's rows match the imported audiences.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::{
    audience::index::{
        self, Incoming, Mode, SEGMENT_BITS, Update,
        tests::{digest, store},
    },
    device::DigestKey,
};

fn open(folder: &std::path::Path, tenant: &str, names: &[String]) -> (Columns, Index) {
    let index = Index::open(index::path(folder, tenant)).unwrap();
    (Columns::new(tenant, &index, names), index)
}

fn build(tenants: &[(Columns, Index)], old: Option<&Arc<Table>>) -> Arc<Table> {
    Table::build(&tenants.iter().map(|(columns, index)| (columns, index)).collect::<Vec<_>>(), old).unwrap()
}

#[test]
fn rows_match_the_imported_sets_as_tenants_change_the_audiences_they_use() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut model = BTreeMap::new();
    let sizes = [("a", 3), ("b", 70), ("c", 20)];
    for (tenant, audiences) in sizes {
        for name in (0..audiences).map(|n| format!("n{n}")) {
            let ids: BTreeSet<u32> = (0..random.u32(1..60)).map(|_| random.u32(0..150)).collect();
            store(&index::path(folder.path(), tenant), &name, ids.clone());
            model.insert((tenant, name), ids);
        }
    }
    let mut used = vec![Vec::new(); 3];
    let mut table = None;
    let mut row = Row::default();
    for round in 0..30 {
        let changed = random.usize(0..3);
        let share = random.u8(0..=10);
        used[changed] = (0..sizes[changed].1).filter(|_| random.u8(0..8) < share).map(|n| format!("n{n}")).collect();
        let tenants: Vec<_> = sizes.iter().zip(&used).map(|(size, names)| open(folder.path(), size.0, names)).collect();
        let new = build(&tenants, table.as_ref());
        for id in 0..170 {
            let other = random.u32(0..300);
            new.look_up(&[digest(id).fingerprint(), digest(other).fingerprint()], &mut row);
            let members = model.iter().filter(|(_, ids)| ids.contains(&id) || ids.contains(&other));
            let bits = members.filter_map(|((tenant, name), _)| Some(new.column(tenant, name)?.0 as usize));
            assert_eq!(row.bits().collect::<BTreeSet<_>>(), bits.collect(), "round {round}");
        }
        assert_eq!(new.bits(), used.iter().map(Vec::len).sum::<usize>());
        table = Some(new);
    }
}

#[test]
fn audiences_that_skip_whole_segments_are_transposed_rightly() {
    let folder = tempfile::tempdir().unwrap();
    let ids = (1 << SEGMENT_BITS) + 10_000u64;
    let fingerprint = |ordinal: u64| ordinal * (u64::MAX / ids);
    let edge = 1 << SEGMENT_BITS;
    let audiences = [("all", (0..ids).collect()), ("early", vec![0, 9_000]), ("late", vec![edge, ids - 1])];
    for (name, ordinals) in &audiences {
        let keys: Vec<_> = ordinals.iter().map(|&ordinal| DigestKey(u128::from(fingerprint(ordinal)) << 64)).collect();
        let update = Update::begin(index::path(folder.path(), "t")).unwrap();
        update.import(&Incoming::single(name, keys), Mode::Replace, |_| false, 0).unwrap();
    }
    let table = build(&[open(folder.path(), "t", &audiences.map(|(name, _)| name.into()))], None);
    let mut row = Row::default();
    for (ordinal, bits) in [(0, &[0, 1][..]), (9_000, &[0, 1]), (edge - 1, &[0]), (edge, &[0, 2]), (ids - 1, &[0, 2])] {
        table.look_up(&[fingerprint(ordinal)], &mut row);
        assert_eq!(row.bits().collect::<Vec<_>>(), bits, "ordinal {ordinal}");
        table.look_up(&[fingerprint(ordinal) + 1], &mut row);
        assert_eq!(row.bits().count(), 0);
    }
}
