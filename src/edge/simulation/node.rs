//! The simulated node: its policy, who is in its audiences, and what its workers share.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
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
    decide::Plan,
    edge::{Shared, Snapshot},
    media,
    store::{Backend, Inbox, LocalCounts, Store, Versions, redis::simulated},
};

pub const DEVICES: u32 = 120;
pub const DEADLINE: Duration = Duration::from_millis(15);

const SETTINGS: &str = r#"
server = { workers = 2, hot_cache_entries = 64 }
store.url = "redis://never-dialled"
channels.tencent = { protocol = "tencent", deadline = "15ms" }
"#;

const POLICY: &str = r#"
live.bought.expires = "1h"

[caps]
hour = { count = "bid", per = "hour", limit = 2 }
day = { count = "bid", per = "day", limit = 5 }
week = { count = "bid", per = "week", limit = 4 }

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
    pub strategies: &'static [&'static str],
}

pub const CAPS: [Cap; 3] = [
    Cap { per: "hour", limit: 2, strategies: &["fresh"] },
    Cap { per: "day", limit: 5, strategies: &["wary", "fresh"] },
    Cap { per: "week", limit: 4, strategies: &["eager"] },
];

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
    pub fn new() -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let [settings_path, policy_path] = ["rta-edge.toml", "shop.toml"].map(|name| folder.path().join(name));
        fs::write(&settings_path, SETTINGS).and_then(|()| fs::write(&policy_path, POLICY)).unwrap();
        let settings = Settings::load(&settings_path, &media::protocols()).unwrap();
        let index_path = index::path(&settings.data_dir, "shop");
        store(&index_path, "known", (0..DEVICES).filter(|&device| is_known(device)));
        store(&index_path, "blocked", (0..DEVICES).filter(|&device| is_blocked(device)));
        let index = Index::open(index_path).unwrap();
        let policy =
            Policy::load("shop", &Proposal::file(policy_path), &settings, &index, &Default::default(), &Vec::new)
                .unwrap();
        let table = Table::build(&[(&Columns::new("shop", &index, policy.audiences_in_use()), &index)], None).unwrap();
        Arc::new(Self { settings: settings.into(), policy, table })
    }

    fn snapshot(&self, previous: Option<&Snapshot>) -> Snapshot {
        let plan = Plan::new(&self.settings.channels, &[&self.policy], self.table.clone(), Arc::default(), true);
        Snapshot::new(plan.into(), &BTreeSet::new(), previous, &self.settings)
    }
}

/// The state that two workers share, and the simulated Redis behind them.
pub struct Node {
    files: Arc<Files>,
    pub shared: Arc<Shared>,
    pub redis: simulated::Server,
}

impl Node {
    pub fn new(files: &Arc<Files>) -> Self {
        static BUYERS: LazyLock<HashSet<u64>> = LazyLock::new(|| {
            (0..DEVICES).filter(|&device| has_bought(device)).map(|device| digest(device).fingerprint()).collect()
        });
        let settings = files.settings.clone();
        let versions = Arc::new(Versions::new());
        let inboxes = Vec::from_iter((0..settings.workers).map(|_| Arc::new(Inbox::new().unwrap().0)));
        let redis = settings.store.redis.as_ref().unwrap();
        let redis = simulated::Server::new(redis, inboxes.clone(), versions.clone(), |id| BUYERS.contains(&id));
        let store = Store {
            local: LocalCounts::new(1000, false),
            count_versions: versions,
            live_versions: Versions::new(),
            tracker: Default::default(),
            backend: Backend::Redis(redis.cluster.clone()),
        };
        Self {
            shared: Shared::new(settings, files.snapshot(None), store, inboxes, Default::default()).into(),
            files: files.clone(),
            redis,
        }
    }

    pub fn reload(&self) {
        self.shared.publish(self.files.snapshot(Some(&self.shared.snapshot.load())));
    }
}
