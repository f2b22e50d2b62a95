//! A ledger in memory for tests under virtual time. It can fail half way through a call, and lose replies.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;

use super::ledger::{Additions, Changer, Kind, Ledger, Page, PageVisitor};

#[derive(Default)]
pub struct MemoryLedger {
    pub records: Mutex<BTreeMap<(Kind, u64), Vec<u8>>>,
    pages: Mutex<Additions>,
    /// If this is set, one change in 20 ends its call with an error, and one in 20 is tried again after it is stored.
    pub faults: Mutex<Option<Rng>>,
}

impl MemoryLedger {
    fn has_fault(&self) -> bool {
        self.faults.lock().as_mut().is_some_and(|random| random.u8(..20) == 0)
    }
}

impl Ledger for MemoryLedger {
    fn update(&self, _tenant: &str, kind: Kind, numbers: &[u64], change: Changer) -> Result<()> {
        let mut records = self.records.lock();
        for (position, &number) in numbers.iter().enumerate() {
            while let Some(change) = change(position, records.get(&(kind, number)).map_or(&[], Vec::as_slice))? {
                match change.value.is_empty() {
                    true => records.remove(&(kind, number)),
                    false => records.insert((kind, number), change.value),
                };
                self.pages.lock().merge(change.additions.with_versions());
                ensure!(!self.has_fault(), "the connection broke");
                if !self.has_fault() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn read_pages(&self, _tenant: &str, pages: &[Page], visit: PageVisitor) -> Result<()> {
        let all = self.pages.lock();
        for (position, page) in pages.iter().enumerate() {
            let totals = all.0.get(page).into_iter().flatten();
            visit(position, &Vec::from_iter(totals.map(|(name, &total)| (name.as_str(), total))));
        }
        Ok(())
    }
}
