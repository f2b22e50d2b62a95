//! Changes a tenant's index by writing a new file beside it, and renaming that over the old one.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
};

use super::{
    Change, Incoming, Index, IndexError, KEY_BYTES, Mode, UnknownAudience,
    change::ShrinkageError,
    check_shrinkage,
    rewrite::{self, NewMembers, Planned},
};
use crate::{device::DigestKey, limits};

#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Unknown(#[from] UnknownAudience),
    #[error("{}", list_shrinkages(.0))]
    Shrinkage(Vec<ShrinkageError>),
    #[error("audience `{name}` has not changed since its first import, so there is nothing to go back to")]
    NoPrevious { name: String },
}

/// An exclusive lock on one tenant's index, under which one change is made. The system releases the lock if the process
/// dies.
pub struct Update {
    old: Index,
    _lock: File,
    check_size: Box<SizeCheck>,
}

/// A check that is given the number of ids that an index would grow to, and may refuse the change.
pub type SizeCheck = dyn Fn(u64) -> anyhow::Result<()>;

/// Takes an exclusive file lock without waiting. It is held until the file is dropped, or the process dies.
pub fn lock(path: &std::path::Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let lock = File::options().create(true).append(true).open(path)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another import is changing it; try again when that ends"),
        TryLockError::Error(error) => error,
    })?;
    Ok(lock)
}

impl Update {
    pub fn begin(path: PathBuf) -> Result<Self, IndexError> {
        let lock = lock(&path.with_extension("lock")).map_err(|cause| IndexError { path: path.clone(), cause })?;
        let old = Index::open(path)?;
        // Otherwise damage would be copied into the new file under a good checksum.
        old.verify()?;
        Ok(Self { old, _lock: lock, check_size: Box::new(|_| Ok(())) })
    }

    /// The index as it is before the change.
    pub fn index(&self) -> &Index {
        &self.old
    }

    /// Sets the check that must pass if the change makes the index grow.
    pub fn with_size_check(self, check_size: Box<SizeCheck>) -> Self {
        Self { check_size, ..self }
    }

    /// Changes all of the incoming audiences or none. Each keeps the members it had, for `rollback`.
    ///
    /// `is_forced` says of an audience's name whether a replacement may shrink it by any amount.
    pub fn import(
        self,
        incoming: &Incoming,
        mode: Mode,
        is_forced: impl Fn(&str) -> bool,
        now: i64,
    ) -> Result<Vec<Change>, UpdateError> {
        let mut plan = self.unchanged();
        let mut shrinking = Vec::new();
        for (name, positions) in &incoming.audiences {
            let previous = match mode {
                Mode::Remove => Some(&self.old.audience(name)?.current),
                Mode::Replace | Mode::Add => self.old.audiences().get(name).map(|audience| &audience.current),
            };
            if let Some(previous) = previous.filter(|_| mode == Mode::Replace && !is_forced(name)) {
                shrinking.extend(check_shrinkage(name, previous.ids, positions.len()).err());
            }
            plan.insert(name, Planned { current: NewMembers::Imported { positions, mode, now }, previous });
        }
        if !shrinking.is_empty() {
            return Err(UpdateError::Shrinkage(shrinking));
        }
        let sizes = self.commit(&plan, &incoming.keys)?;
        let change = |name: &String| {
            let before = self.old.audiences().get(name).map_or(0, |audience| audience.current.ids);
            Change { name: name.clone(), before, after: sizes[name] }
        };
        Ok(incoming.audiences.keys().map(change).collect())
    }

    /// Empties an audience. It keeps the members it had, for `rollback`.
    pub fn clear(self, name: &str, now: i64) -> Result<Change, UpdateError> {
        let before = self.old.audience(name)?.current.ids;
        // Clearing it a second time must not cost the members that a rollback would bring back.
        if before > 0 {
            self.import(&Incoming::single(name, Vec::new()), Mode::Replace, |_| true, now)?;
        }
        Ok(Change { name: name.into(), before, after: 0 })
    }

    /// Swaps an audience's members with those it had before its last change, so a second rollback undoes the first.
    pub fn rollback(self, name: &str) -> Result<Change, UpdateError> {
        let audience = self.old.audience(name)?;
        let previous = audience.previous.as_deref().ok_or_else(|| UpdateError::NoPrevious { name: name.into() })?;
        let mut plan = self.unchanged();
        plan.insert(name, Planned { current: NewMembers::Stored(previous), previous: Some(&audience.current) });
        self.commit(&plan, &[])?;
        Ok(Change { name: name.into(), before: audience.current.ids, after: previous.ids })
    }

    /// Deletes an audience. Nothing of it is left in the file, not even for `rollback`.
    pub fn delete(self, name: &str) -> Result<Change, UpdateError> {
        let before = self.old.audience(name)?.current.ids;
        let mut plan = self.unchanged();
        plan.remove(name);
        self.commit(&plan, &[])?;
        Ok(Change { name: name.into(), before, after: 0 })
    }

    /// Returns a plan that keeps every audience as it is.
    fn unchanged(&self) -> BTreeMap<&str, Planned<'_>> {
        let planned = self.old.audiences().iter().map(|(name, audience)| {
            let current = NewMembers::Stored(&audience.current);
            let previous = audience.previous.as_deref();
            (name.as_str(), Planned { current, previous })
        });
        planned.collect()
    }

    /// Writes the planned index and renames it into place. Returns the number of ids that each audience now has.
    fn commit(&self, plan: &BTreeMap<&str, Planned>, keys: &[DigestKey]) -> Result<BTreeMap<String, u64>, IndexError> {
        let draft = self.old.path.with_extension("draft");
        let written = rewrite::write(&draft, &self.old, plan, keys).and_then(|catalog| {
            let ids = catalog.dictionary.bytes / KEY_BYTES - catalog.retired.ids;
            if ids > self.old.current_ids() {
                (self.check_size)(ids).map_err(io::Error::other)?;
            }
            fs::rename(&draft, &self.old.path)?;
            self.old.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
            Ok(catalog.audiences.into_iter().map(|(name, audience)| (name, audience.current.ids)).collect())
        });
        written.map_err(|cause| {
            let _ = fs::remove_file(&draft);
            self.old.error(cause)
        })
    }
}

/// Lists the first few errors, one to a line, and says how many more there are.
fn list_shrinkages(errors: &[ShrinkageError]) -> String {
    let mut lines = Vec::from_iter(errors.iter().take(limits::REASONS_LISTED).map(ShrinkageError::to_string));
    let unlisted = errors.len() - lines.len();
    if unlisted > 0 {
        lines.push(format!("and so would {unlisted} more"));
    }
    lines.join("\n")
}
