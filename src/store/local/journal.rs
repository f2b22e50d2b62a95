//! Saves the embedded store's tables in a redb file, off the request path. docs/reference/formats.md gives the layout.
//!
//! A hundred thousand scattered updates a second would rewrite most of a B-tree at every commit. So each save
//! appends the entries that changed, as a few large records, and loading replays them in order. When the records
//! outgrow the table, its shards are appended whole, a few with each save; once the last is in, all earlier
//! records are deleted, and expired entries with them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use redb::{Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::{
    database::{begin_write, open},
    table::{Entry, Table},
};

const FILE: &str = "store.redb";
const VERSION: u32 = 1;
const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
const LOGS: [TableDefinition<u64, &[u8]>; 2] = [TableDefinition::new("counts"), TableDefinition::new("live")];
/// The most entries in one record. They take just under 256 KiB, since redb rounds a page up to a power of two.
const RECORD_ENTRIES: usize = 16_000;
/// One save stops rewriting further shards once it has this many entries.
const REWRITTEN_PER_SAVE: usize = 256_000;
/// A log this short is not worth rewriting, unless its table is empty.
const SLACK_ENTRIES: usize = 50_000;
const CACHE_BYTES: usize = 16 << 20;

/// The store's file, which has one log for the counts and one for the live audiences.
pub struct Journal {
    path: PathBuf,
    /// `None` while the file is not open, as after a failed write, when redb must be opened again.
    database: Option<Database>,
    logs: [Log; 2],
    state: State,
}

#[derive(PartialEq)]
enum State {
    /// The tables came from another server's memory, and the file has not been looked at yet.
    Inherited,
    /// The file has all that the tables have, apart from their unsaved changes.
    InSync,
    /// The file is closed for good, and another server may have it now.
    Closed,
}

/// The state of one table's log.
#[derive(Clone, Copy, Default)]
struct Log {
    next_record: u64,
    /// The number of entries in all of its records, superseded ones included.
    entries: usize,
    rewrite: Option<Rewrite>,
}

/// The progress of writing a table out whole, which compacts its log.
#[derive(Clone, Copy)]
struct Rewrite {
    /// The records before this one are deleted when the rewrite ends.
    first_record: u64,
    /// The number of entries in those records.
    entries_before: usize,
    next_shard: usize,
}

impl Journal {
    /// Fills the tables, the counts and then the live audiences, from the file.
    pub fn open(data_dir: &Path, tables: [&Table; 2], now: i64) -> Result<Self> {
        std::fs::create_dir_all(data_dir).with_context(|| data_dir.display().to_string())?;
        let path = Self::path(data_dir);
        let remedy = "if it is damaged, delete it: counts and live audiences then start empty";
        let database = open(&path, CACHE_BYTES).map_err(|error| match error {
            DatabaseError::DatabaseAlreadyOpen => {
                anyhow!("{} is in use by another server; give each its own data_dir", path.display())
            }
            error => anyhow!("cannot open {}: {error}; {remedy}", path.display()),
        })?;
        let logs = load(&database, tables, now).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, database: Some(database), logs, state: State::InSync })
    }

    /// Creates a journal for a takeover. The first save opens the file, and starts to write the tables out whole, since
    /// the last server may have failed to save some of what it handed over.
    pub fn inherit(data_dir: &Path) -> Self {
        Self { path: Self::path(data_dir), database: None, logs: Default::default(), state: State::Inherited }
    }

    pub fn path(data_dir: &Path) -> PathBuf {
        data_dir.join(FILE)
    }

    /// When this returns, all changes so far are on disk. After an error they are kept for the next try.
    pub fn save(&mut self, tables: [&Table; 2]) -> Result<()> {
        ensure!(self.state != State::Closed, "this server is stopping");
        let changes = tables.map(Table::take_changes);
        let is_due = |n: usize| !changes[n].is_empty() || self.logs[n].wants_rewrite(tables[n]);
        if !is_due(0) && !is_due(1) && self.state == State::InSync {
            return Ok(());
        }
        let saved = self.commit(tables, &changes);
        if saved.is_err() {
            for (table, changes) in tables.iter().zip(changes) {
                changes.into_iter().for_each(|change| table.shard_of(change.key).return_change(change));
            }
            // The failed commit may be on disk after all, so its record numbers are not used again.
            self.logs.iter_mut().for_each(|log| log.next_record += 1 << 24);
        }
        saved.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn commit(&mut self, tables: [&Table; 2], changes: &[Vec<Entry>; 2]) -> Result<()> {
        let database = self.database.take().map_or_else(|| open(&self.path, CACHE_BYTES), Ok)?;
        let transaction = begin_write(&database)?;
        let mut logs = self.logs;
        for (n, log) in logs.iter_mut().enumerate() {
            if self.state == State::Inherited {
                *log = Log::to_rewrite(&transaction, LOGS[n])?;
            }
            log.append(&transaction, LOGS[n], &changes[n])?;
            log.rewrite_some(&transaction, LOGS[n], tables[n])?;
        }
        transaction.commit()?;
        self.logs = logs;
        self.database = Some(database);
        self.state = State::InSync;
        Ok(())
    }

    /// Closes the file cleanly, which spares the next start a recovery.
    pub fn close(&mut self) {
        self.database = None;
        self.state = State::Closed;
    }
}

impl Log {
    /// Returns the state of a log whose existing records are all to be replaced by a rewrite.
    fn to_rewrite(transaction: &WriteTransaction, log: TableDefinition<u64, &[u8]>) -> Result<Self> {
        let next_record = transaction.open_table(log)?.last()?.map_or(0, |(number, _)| number.value() + 1);
        let rewrite = Rewrite { first_record: next_record, entries_before: 0, next_shard: 0 };
        Ok(Self { next_record, entries: 0, rewrite: Some(rewrite) })
    }

    fn wants_rewrite(&self, table: &Table) -> bool {
        let is_bloated = |kept: usize| kept == 0 || self.entries > 2 * kept + SLACK_ENTRIES;
        self.rewrite.is_some() || (self.entries > 0 && is_bloated(table.len()))
    }

    fn append(
        &mut self,
        transaction: &WriteTransaction,
        log: TableDefinition<u64, &[u8]>,
        entries: &[Entry],
    ) -> Result<()> {
        let mut records = transaction.open_table(log)?;
        for entries in entries.chunks(RECORD_ENTRIES) {
            records.insert(self.next_record, &Entry::encode_all(entries)[..])?;
            self.next_record += 1;
        }
        self.entries += entries.len();
        Ok(())
    }

    /// Appends the next few shards if a rewrite is due or under way. After the last shard, it deletes the older
    /// records.
    fn rewrite_some(
        &mut self,
        transaction: &WriteTransaction,
        log: TableDefinition<u64, &[u8]>,
        table: &Table,
    ) -> Result<()> {
        if !self.wants_rewrite(table) {
            return Ok(());
        }
        let start = Rewrite { first_record: self.next_record, entries_before: self.entries, next_shard: 0 };
        let mut rewrite = self.rewrite.take().unwrap_or(start);
        let mut entries = Vec::new();
        let mut shards = table.shards_from(rewrite.next_shard);
        while entries.len() < REWRITTEN_PER_SAVE
            && let Some(shard) = shards.next()
        {
            entries.extend(shard.entries());
            rewrite.next_shard += 1;
        }
        self.append(transaction, log, &entries)?;
        if rewrite.next_shard < table.shard_count() {
            self.rewrite = Some(rewrite);
        } else {
            transaction.open_table(log)?.retain_in(..rewrite.first_record, |_, _| false)?;
            self.entries -= rewrite.entries_before;
        }
        Ok(())
    }
}

/// Checks the file's format version, and replays its logs into the tables.
fn load(database: &Database, tables: [&Table; 2], now: i64) -> Result<[Log; 2]> {
    let transaction = begin_write(database)?;
    let version = transaction.open_table(META)?.insert("version", VERSION)?.map_or(VERSION, |stored| stored.value());
    ensure!(version == VERSION, "it has format {version} and this rta-edge reads {VERSION}; upgrade rta-edge");
    LOGS.into_iter().try_for_each(|log| transaction.open_table(log).map(drop))?;
    transaction.commit()?;

    let transaction = database.begin_read()?;
    let mut logs = [Log::default(); 2];
    for ((log, definition), table) in logs.iter_mut().zip(LOGS).zip(tables) {
        for record in transaction.open_table(definition)?.iter()? {
            let (number, bytes) = record?;
            for entry in Entry::decode_all(bytes.value()) {
                let value = if i64::from(entry.expires) > now { entry.value } else { 0 };
                table.shard_of(entry.key).restore(Entry { value, ..entry });
            }
            log.next_record = number.value() + 1;
            log.entries += bytes.value().len() / Entry::BYTES;
        }
    }
    Ok(logs)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::device::mix;

    fn contents(table: &Table) -> BTreeMap<u64, (u32, u32)> {
        let entries = table.shards_from(0).flat_map(|shard| Vec::from_iter(shard.entries()));
        entries.map(|entry| (entry.key, (entry.value, entry.expires))).collect()
    }

    fn reopen(folder: &Path, max_entries: usize, now: i64) -> (Journal, [Table; 2]) {
        let tables = [(); 2].map(|()| Table::new(max_entries, true));
        (Journal::open(folder, tables.each_ref(), now).unwrap(), tables)
    }

    #[test]
    fn saved_tables_come_back_whole_through_rewrites_expiry_and_other_sizes() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        let mut now = 0;
        let (mut journal, mut tables) = reopen(folder.path(), 1 << 16, now);
        for round in 0..80 {
            now += 1;
            for _ in 0..4000 {
                let key = mix(random.u64(0..3000));
                let value = random.u32(0..4);
                tables[random.usize(0..2)].shard_of(key).set(Entry {
                    key,
                    value,
                    expires: now as u32 + random.u32(1..6),
                });
            }
            journal.save(tables.each_ref()).unwrap();
            tables.iter().for_each(|table| table.sweep(now));
            assert!(journal.logs.iter().all(|log| log.entries < SLACK_ENTRIES + 10_000), "round {round}");
            if round % 7 == 0 {
                let before = tables.each_ref().map(contents);
                drop(journal);
                (journal, tables) = reopen(folder.path(), 1 << random.u8(10..20), now);
                assert_eq!(tables.each_ref().map(contents), before, "round {round}");
            }
        }
        tables.iter().for_each(|table| table.sweep(now + 10));
        journal.save(tables.each_ref()).unwrap();
        drop(journal);
        assert_eq!(reopen(folder.path(), 1, 0).0.logs.map(|log| log.entries), [0, 0]);
    }

    #[test]
    fn inherited_tables_replace_what_the_file_had() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |key, value| Entry { key: mix(key), value, expires: 9 };
        let (mut journal, tables) = reopen(folder.path(), 100, 0);
        [entry(1, 1), entry(2, 1)].into_iter().for_each(|entry| tables[0].shard_of(entry.key).set(entry));
        journal.save(tables.each_ref()).unwrap();
        journal.close();
        assert!(journal.save(tables.each_ref()).is_err());

        let tables = [(); 2].map(|()| Table::new(100, true));
        [entry(2, 5), entry(3, 1)].into_iter().for_each(|entry| tables[0].shard_of(entry.key).restore(entry));
        Journal::inherit(folder.path()).save(tables.each_ref()).unwrap();
        assert_eq!(contents(&reopen(folder.path(), 100, 0).1[0]), contents(&tables[0]));
    }

    #[test]
    fn a_stop_in_the_middle_of_a_rewrite_loses_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, tables) = reopen(folder.path(), 1 << 20, 0);
        for value in 1..=3 {
            for key in (0..REWRITTEN_PER_SAVE as u64 + 20_000).map(mix) {
                tables[0].shard_of(key).set(Entry { key, value, expires: 9 });
            }
            journal.save(tables.each_ref()).unwrap();
        }
        assert!(journal.logs[0].rewrite.is_some());
        drop(journal);
        assert!(contents(&reopen(folder.path(), 1 << 20, 0).1[0]) == contents(&tables[0]));
    }
}
