//! The simulated node: its policy, who is in its audiences, and what its workers share.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    ops::Range,
    sync::{Arc, LazyLock},
    time::Duration,
};

use crate::{
    audience::{
        Columns, Table,
        index::{
            self, Index,
            tests::{digest, store},
        },
    },
    config::{Policy, Proposal, Settings},
    decide::{Plan, Snapshot},
    edge::Shared,
    media,
    people::{
        PeopleTable,
        import::tests::{Id, TestRow, store_people},
    },
    store::{Inbox, simulated},
};

pub const DEVICES: u32 = 120;
pub const DEADLINE: Duration = Duration::from_millis(15);

const SETTINGS: &str = r#"
server = { workers = 2, hot_cache_entries = 64 }
store = { url = "redis://never-dialled", max_local_counts = 1000 }
channels.tencent = { protocol = "tencent", deadline = "15ms" }
"#;

const POLICY: &str = r#"
live.bought.expires = "1h"

[caps]
hour = { count = "bid", per = "hour", limit = 2 }
day = { count = "bid", per = "day", limit = 5, by = "person" }
week = { count = "bid", per = "week", limit = 4, by = "person" }

[strategies]
free = { ids.tencent = "free", audience = "known" }
wary = { ids.tencent = "wary", audience = "known and not blocked", caps = ["day"] }
eager = { ids.tencent = "eager", audience = "known and not blocked", caps = ["week"], fallback = "bid" }
fresh = { ids.tencent = "fresh", audience = "known and not bought", caps = ["day", "hour"] }
hopeful = { ids.tencent = "hopeful", audience = "not blocked and not bought", fallback = "bid" }
"#;

/// One of the caps in `POLICY`, as the checks need it.
pub struct Cap {
    pub per: &'static str,
    pub limit: u32,
    pub is_by_person: bool,
    pub strategies: &'static [&'static str],
}

pub const CAPS: [Cap; 3] = [
    Cap { per: "hour", limit: 2, is_by_person: false, strategies: &["fresh"] },
    Cap { per: "day", limit: 5, is_by_person: true, strategies: &["wary", "fresh"] },
    Cap { per: "week", limit: 4, is_by_person: true, strategies: &["eager"] },
];

/// Returns the devices that are one person with this one, if the tenant has people.
fn devices_of_person(device: u32) -> Range<u32> {
    if device % 8 < 3 { device / 8 * 8..device / 8 * 8 + 3 } else { device..device + 1 }
}

pub fn is_known(device: u32) -> bool {
    device % 6 != 5
}

pub fn is_blocked(device: u32) -> bool {
    device % 5 == 3
}

pub fn has_bought(device: u32) -> bool {
    device % 7 == 2
}

/// The settings, policy and audience table that every seed starts from.
pub struct Files {
    settings: Arc<Settings>,
    policy: Policy,
    table: Arc<Table>,
}

impl Files {
    pub fn new(has_people: bool) -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let [settings_path, policy_path] = ["rta-edge.toml", "shop.toml"].map(|name| folder.path().join(name));
        fs::write(&settings_path, SETTINGS).and_then(|()| fs::write(&policy_path, POLICY)).unwrap();
        let settings = Settings::load(&settings_path, &media::protocols()).unwrap();
        let index_path = index::path(&settings.data_dir, "shop");
        store(&index_path, "known", (0..DEVICES).filter(|&device| is_known(device)));
        store(&index_path, "blocked", (0..DEVICES).filter(|&device| is_blocked(device)));
        if has_people {
            let row =
                |device| TestRow { ids: devices_of_person(device).map(Id::device).collect(), ..TestRow::default() };
            store_people(&index_path, &Vec::from_iter((0..DEVICES).step_by(8).map(row)));
        }
        let index = Index::open(index_path).unwrap();
        let channels = media::read_channels(&settings.channels).unwrap();
        let policy =
            Policy::load("shop", &Proposal::file(policy_path), &channels, &index, &Default::default(), &Vec::new)
                .unwrap();
        let policy = Policy { people: PeopleTable::build(&index, &policy.attributes, None).unwrap(), ..policy };
        let table =
            Table::build(&[&Columns::new("shop", &index, policy.audiences_in_use())], Default::default()).unwrap();
        Arc::new(Self { settings: settings.into(), policy, table })
    }

    fn snapshot(&self, previous: Option<&Snapshot>) -> Snapshot {
        let channels = media::read_channels(&self.settings.channels).unwrap();
        let plan = Plan::new(&channels, &[&self.policy], self.table.clone(), Arc::default(), true);
        Snapshot::new(plan.into(), &BTreeSet::new(), previous)
    }
}

/// The state that two workers share, and the simulated Redis behind them.
pub struct Node {
    files: Arc<Files>,
    pub shared: Shared,
    pub redis: simulated::Server,
}

impl Node {
    pub fn new(files: &Arc<Files>) -> Self {
        static BUYERS: LazyLock<HashSet<u64>> = LazyLock::new(|| {
            (0..DEVICES).filter(|&device| has_bought(device)).map(|device| digest(device).fingerprint()).collect()
        });
        let settings = files.settings.clone();
        let inboxes = Vec::from_iter((0..settings.workers).map(|_| Arc::new(Inbox::new().unwrap().0)));
        let redis = simulated::Server::new(&settings, inboxes.clone(), |id| BUYERS.contains(&id));
        Self {
            shared: Shared::new(settings, files.snapshot(None), redis.store.clone(), inboxes, Default::default()),
            files: files.clone(),
            redis,
        }
    }

    /// Returns the device, with the others of its person.
    pub fn linked(&self, device: u32) -> Range<u32> {
        if self.files.policy.people.is_some() { devices_of_person(device) } else { device..device + 1 }
    }

    /// Returns the key under which a cap counts the device.
    pub fn key(&self, device: u32, cap: &Cap) -> u64 {
        let fingerprint = digest(device).fingerprint();
        let people = self.files.policy.people.as_ref().filter(|_| cap.is_by_person);
        people.map_or(fingerprint, |people| people.key_of(fingerprint))
    }

    pub fn reload(&self) {
        let snapshots = &self.shared.snapshots;
        snapshots.publish(self.files.snapshot(Some(&snapshots.current().snapshot)));
    }
}
