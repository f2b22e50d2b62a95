//! Finds people in a tenant's index, rolls them back, and erases them from it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::Person;
use crate::{
    audience::{
        erased::Erased,
        index::{
            Index, IndexError, KeyRange, People, PeopleVersion, RecordList, RecordMap, RecordReader, RecordWriter,
            Update,
        },
    },
    device::DigestKey,
};

/// Returns the key that a record of the map of links has.
pub(super) fn linked_key(record: &[u8]) -> Option<u64> {
    record.try_into().ok().map(u64::from_be_bytes)
}

/// Returns the people who have any of these ids, by their keys.
pub fn people_with(
    reader: &RecordReader,
    version: &PeopleVersion,
    fingerprints: impl IntoIterator<Item = u64>,
) -> Result<BTreeMap<u64, Person>, IndexError> {
    let links = reader.find(&version.links, fingerprints)?;
    let records = reader.find(&version.records, links.values().filter_map(|record| linked_key(record)))?;
    let decode = |(key, record): (u64, Vec<u8>)| Ok((key, Person::decode(key, &record)?));
    records.into_iter().map(decode).collect::<Result<_, _>>().map_err(|cause| reader.index.error(cause))
}

/// Returns the number of people who have these ids, and the ids with all others of theirs, sorted. That includes an id that they had before the last import,
/// unless it is somebody else's now.
pub fn with_linked_ids(index: &Index, mut ids: Vec<DigestKey>) -> Result<(usize, Vec<DigestKey>), IndexError> {
    let mut count = 0;
    if let Some(People { current, previous }) = &index.catalog().people {
        let reader = RecordReader::new(index);
        let fingerprints = |ids: &[DigestKey]| Vec::from_iter(ids.iter().map(|id| id.fingerprint()));
        let people = people_with(&reader, current, fingerprints(&ids))?;
        count = people.len();
        ids.extend(people.values().flat_map(|person| &person.ids).map(|id| id.key));
        if let Some(previous) = previous {
            let mut earlier = people_with(&reader, previous, fingerprints(&ids))?;
            // An earlier person with another uid has only passed a phone on to these people.
            let has_uid = people.values().filter(|person| person.uid().is_some());
            let with_uid = HashSet::<u64>::from_iter(has_uid.flat_map(Person::fingerprints));
            let all = HashSet::<u64>::from_iter(fingerprints(&ids));
            earlier.retain(|_, old| {
                old.uid().is_none_or(|uid| all.contains(&uid.fingerprint()))
                    || old.fingerprints().any(|id| all.contains(&id) && !with_uid.contains(&id))
            });
            let earlier_ids = Vec::from_iter(earlier.values().flat_map(|person| &person.ids).map(|id| id.key));
            let taken = reader.find(&current.links, fingerprints(&earlier_ids))?;
            ids.extend(earlier_ids.into_iter().filter(|id| !taken.contains_key(&id.fingerprint())));
        }
    }
    ids.sort_unstable();
    ids.dedup();
    Ok((count, ids))
}

/// Swaps the people with those from before their last change, so a second rollback undoes the first. `check` is given the
/// version that would be in force. Returns the versions before and after.
pub fn roll_back(update: Update, check: impl Fn(&PeopleVersion) -> Result<()> + Sync) -> Result<[PeopleVersion; 2]> {
    let versions = Mutex::new(Default::default());
    update.change_people(&|writer: &mut RecordWriter| {
        let People { current, previous } =
            writer.old.index.catalog().people.clone().context("the tenant has imported no people")?;
        let previous = previous
            .context("the people have not changed since their first import, so there is nothing to go back to")?;
        check(&previous)?;
        *versions.lock() = [current.clone(), previous.clone()];
        Ok(Some(People { current: previous, previous: Some(current) }))
    })?;
    Ok(versions.into_inner())
}

/// Writes the index again without the erased ids and their people, in every audience and version.
pub fn erase(update: Update, erased: &Erased) -> Result<()> {
    let edit = |writer: &mut RecordWriter| {
        let Some(People { current, previous }) = &writer.old.index.catalog().people else { return Ok(None) };
        let previous = previous.as_ref().map(|previous| without_erased(previous, erased, writer)).transpose()?;
        Ok(Some(People { current: without_erased(current, erased, writer)?, previous }))
    };
    Ok(update.erase(erased, &edit)?)
}

fn without_erased(version: &PeopleVersion, erased: &Erased, writer: &mut RecordWriter) -> Result<PeopleVersion> {
    let gone = Mutex::new(HashSet::new());
    let gone_ids = AtomicU64::new(0);
    let records = filtered(&version.records, writer, |key, record| {
        let person = Person::decode(key, record)?;
        let is_erased = person.fingerprints().any(|id| erased.has(id));
        if is_erased {
            gone.lock().insert(key);
            gone_ids.fetch_add(person.ids.len() as u64, Relaxed);
        }
        Ok(!is_erased)
    })?;
    let gone = gone.into_inner();
    Ok(PeopleVersion {
        records,
        links: filtered(
            &version.links,
            writer,
            |_, link| Ok(linked_key(link).is_some_and(|key| !gone.contains(&key))),
        )?,
        placeholders: filtered(&version.placeholders, writer, |id, _| Ok(!erased.has(id)))?,
        people: version.people.saturating_sub(gone.len() as u64),
        ids: version.ids.saturating_sub(gone_ids.into_inner()),
        ..version.clone()
    })
}

/// Writes the map again with the records that pass the test, and with no overlays.
fn filtered(
    map: &RecordMap,
    writer: &mut RecordWriter,
    keeps: impl Fn(u64, &[u8]) -> Result<bool> + Sync,
) -> Result<RecordMap> {
    let reader = writer.old;
    writer.write(map.partition_bits(), |range: KeyRange| {
        let mut kept = RecordList::default();
        for (key, record) in reader.read(map, range)?.iter() {
            if keeps(key, record)? {
                kept.push(key, record);
            }
        }
        Ok(kept)
    })
}
