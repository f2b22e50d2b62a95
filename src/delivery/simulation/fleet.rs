//! A simulated fleet: three nodes that run the real decision and the real controllers, and share one table of totals.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use jiff::tz::TimeZone;

use crate::{
    audience::{
        Columns, Table,
        index::{self, Index, tests::store},
    },
    config::{EventKind, Policy, Proposal, Settings},
    decide::{Conditions, Decision, PacingState, Paused, Plan, Query, Scratch, Window, Windows},
    delivery::{Controller, FlowCounts, delivery_totals},
    device::{Digest, IdKind},
    media,
    results::{
        CampaignCost, CostBatch, ProgressReader, Recorder, TenantResults, TrackedTouch, memory_ledger::MemoryLedger,
    },
};

pub const NODES: usize = 3;
/// The length of a controller round. A real server's is a second; this keeps the test quick, and control no easier.
pub const ROUND_S: i64 = 60;

struct Node {
    controller: Controller,
    /// The published pacing states, with their allowances reduced by the requests admitted since.
    pacing_states: Vec<PacingState>,
    published: Vec<PacingState>,
    seen: Vec<FlowCounts>,
    recorder: Recorder,
    progress_reader: ProgressReader,
}

/// An impression or a click, as the medium reports it.
#[derive(Clone, Copy)]
pub struct Touch {
    pub strategy: usize,
    pub kind: EventKind,
    pub device: u32,
    pub time: i64,
    pub cost_fen: Option<f64>,
}

pub struct Fleet {
    policy: Policy,
    plan: Plan,
    ledger: MemoryLedger,
    paused: Paused,
    nodes: Vec<Node>,
    totals: BTreeMap<(Window, u64), u64>,
    windows: Windows,
    scratch: Scratch,
}

impl Fleet {
    /// The channel is `m`. Strategies are numbered in the order of their names, and audience N is `aN`.
    pub fn new(policy: &str, cache_s: i64, audiences: &[Vec<u32>]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [settings_path, policy_path] = ["rta-edge.toml", "shop.toml"].map(|name| folder.path().join(name));
        let settings = format!("timezone = 'UTC'\nchannels.m = {{ protocol = 'json', min_cache_time = '{cache_s}s' }}");
        fs::write(&settings_path, settings).and_then(|()| fs::write(&policy_path, policy)).unwrap();
        let settings = Settings::load(&settings_path, &media::protocols()).unwrap();
        let index_path = index::path(&settings.data_dir, "shop");
        (0..).zip(audiences).for_each(|(n, devices)| store(&index_path, &format!("a{n}"), devices.iter().copied()));
        let index = Index::open(index_path).unwrap();
        let channels = media::read_channels(&settings.channels).unwrap();
        let policy =
            Policy::load("shop", &Proposal::file(policy_path), &channels, &index, &Default::default(), &Vec::new)
                .unwrap();
        let table =
            Table::build(&[&Columns::new("shop", &index, policy.audiences_in_use())], Default::default()).unwrap();
        let plan = Plan::new(&channels, &[&policy], table, Arc::default(), true);
        Self {
            paused: Paused::by_channel(&plan, &Default::default()).remove(0),
            nodes: (0..NODES).map(|_| Node::new(&plan)).collect(),
            plan,
            policy,
            ledger: MemoryLedger::default(),
            totals: BTreeMap::new(),
            windows: Windows::new(settings.timezone),
            scratch: Scratch::default(),
        }
    }

    /// Sends a request for a device to a node. Returns the index and the weight of each strategy that bids.
    pub fn ask(&mut self, node: usize, device: u32, now: i64) -> Vec<(usize, f64)> {
        let node = &mut self.nodes[node];
        let channel = &self.plan.channels[0];
        let mut query = Query::default();
        query.ids.add_raw(IdKind::Oaid, &format!("device-{device}"));
        let conditions = Conditions {
            erased_by: &[],
            paused: &self.paused,
            pacing_states: &node.pacing_states,
            windows: self.windows.move_to(now),
            device_status: Default::default(),
        };
        let decision = Decision::from_memory(&self.plan, 0, conditions, &query, &mut self.scratch);
        for (strategy, gate_result) in
            self.scratch.gate_results.iter().filter(|(_, gate_result)| gate_result.is_offered())
        {
            let Some(flow) = channel.strategies[*strategy].flow() else { continue };
            node.seen[flow][delivery_totals::OFFERED] += 1;
            node.seen[flow][delivery_totals::ADMITTED] += u64::from(gate_result.is_admitted());
            node.pacing_states[flow].pace.allowance -= u32::from(gate_result.is_admitted());
        }
        let bids = decision.verdict(channel).bids;
        bids.iter().map(|bid| (bid.strategy, bid.price.weight.unwrap_or(1.0))).collect()
    }

    pub fn report(&mut self, node: usize, Touch { strategy, kind, device, time, cost_fen }: Touch) {
        let node = &mut self.nodes[node];
        let strategy = &self.plan.channels[0].strategies[strategy];
        if let Some(flow) = strategy.flow() {
            node.seen[flow][delivery_totals::event_index(kind)] += 1;
        }
        let id = (kind == EventKind::Click && !self.policy.events.is_empty())
            .then(|| Digest::of(format!("device-{device}")));
        node.recorder.add_touch(&TrackedTouch {
            tenant: "shop",
            strategy: &strategy.name,
            channel: "m",
            arm: None,
            kind,
            unix_ms: time * 1000,
            day: self.windows.date_at(time),
            cost_millifen: cost_fen.map(|fen| (fen * 1000.0) as i64),
            ids: id.map(Digest::fingerprint).as_slice(),
        });
    }

    fn results(&self, now: i64) -> TenantResults<'_> {
        TenantResults { ledger: &self.ledger, policy: &self.policy, zone: const { &TimeZone::UTC }, now }
    }

    /// Reports a purchase, if the policy has that event.
    pub fn convert(&self, device: u32, now: i64) {
        let line = format!(r#"{{"event": "purchase", "id": "{device}-{now}", "oaid": "device-{device}"}}"#);
        if let Ok(lines) = self.results(now).read_conversions(&line, 1) {
            self.results(now).record_conversions(&lines).unwrap();
        }
    }

    /// Imports the medium's report on what strategy `s` cost on the day before `now`.
    pub fn import_cost(&self, cost_fen: u64, now: i64) {
        let day = self.windows.date_at(now - 86_400);
        let costs = vec![CampaignCost { day, campaign: vec!["s".into()], channel: None, cost_fen }];
        let mapped = self.results(now).map_costs(&CostBatch { costs, skip_unmapped: false }, &["m"]).unwrap();
        self.results(now).store_costs(mapped).unwrap();
    }

    pub fn lacks_cost(&self) -> bool {
        self.nodes[0].controller.status.goals.iter().any(|goal| goal.lacks_cost)
    }

    /// Restarts a node, which flushes its counts and then loses all of its state.
    pub fn restart(&mut self, node: usize, now: i64) {
        self.round(node, now, true);
        self.nodes[node] = Node::new(&self.plan);
        self.round(node, now, true);
    }

    /// Runs one controller round on a node: exchanges totals with the simulated store, and publishes pacing states.
    pub fn round(&mut self, node: usize, now: i64, is_store_up: bool) {
        let Node { controller, pacing_states, published, seen, recorder, progress_reader } = &mut self.nodes[node];
        let results = TenantResults { ledger: &self.ledger, policy: &self.policy, zone: &TimeZone::UTC, now };
        let windows = self.windows.move_to(now);
        for delivery in &self.plan.deliveries {
            for (strategy, flow) in delivery.flows() {
                controller.delivery_totals.note(
                    delivery,
                    strategy,
                    flow,
                    std::mem::take(&mut seen[flow.number]),
                    windows,
                );
            }
            let exchange = controller.delivery_totals.exchange(delivery, windows);
            if !is_store_up {
                published.iter_mut().for_each(|state| state.pace.use_offline_allowance());
                continue;
            }
            for (&page, lines) in &exchange.additions {
                lines.iter().for_each(|(&line, amount)| *self.totals.entry((page, line)).or_default() += amount);
            }
            let total = |page: Window, line: u64| self.totals.get(&(page, line)).copied().unwrap_or(0);
            let values = exchange.wanted.iter().map(|(page, lines)| lines.iter().map(|&it| total(*page, it)).collect());
            controller.delivery_totals.learn(&exchange, values.collect(), now);
            recorder.write(&results, &|_| false).unwrap();
            let progress = progress_reader.read(&results).unwrap();
            controller.update_pacing(delivery, &progress, windows, Duration::from_secs(ROUND_S as u64), published);
        }
        pacing_states.clone_from(published);
    }

    /// Returns whether each category lacks supply, as the first node last saw it.
    pub fn lacks_supply(&self) -> Vec<bool> {
        self.nodes[0].controller.status.categories.iter().map(|category| category.category_state.lacks_supply).collect()
    }
}

impl Node {
    fn new(plan: &Plan) -> Self {
        let (pacing_states, seen) = plan.flows().map(|_| (PacingState::default(), FlowCounts::default())).unzip();
        Self {
            controller: Controller::new(0),
            published: Vec::clone(&pacing_states),
            pacing_states,
            seen,
            recorder: Recorder::default(),
            progress_reader: ProgressReader::default(),
        }
    }
}
