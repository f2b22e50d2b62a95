//! Runs the delivery controllers. Each round collects the workers' counts, exchanges them for the totals in the store,
//! and publishes every strategy's new pacing state in the next snapshot.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{Publisher, Results};
use crate::{
    clock::unix_now_ms,
    decide::Windows,
    delivery::{Controller, Status},
    edge::Published,
    store::Store,
};

pub const PACING_INTERVAL: Duration = Duration::from_secs(1);

/// Each tenant's delivery controller, by the tenant's name.
type Controllers = BTreeMap<&'static str, Controller>;

/// What a round does to the part of the pace allowances that has been used.
#[derive(Clone, Copy, PartialEq)]
enum Allowances {
    Renewed,
    Kept,
}

/// Paces the strategies that have a goal or a share.
pub struct Pacer {
    publisher: Arc<Publisher>,
    store: Arc<dyn Store>,
    results: Arc<Results>,
    /// The lock is held through a whole round of pacing.
    controllers: Mutex<Controllers>,
    /// Each tenant's name and delivery status, as of the last round.
    pub delivery_status: ArcSwap<Vec<(&'static str, Status)>>,
}

impl Pacer {
    pub(super) fn new(publisher: Arc<Publisher>, store: Arc<dyn Store>, results: Arc<Results>) -> Self {
        Self { publisher, store, results, controllers: Mutex::default(), delivery_status: ArcSwap::default() }
    }

    /// Runs the round that is due once in every `PACING_INTERVAL`. No other round renews the pace allowances.
    pub(super) fn update_on_schedule(&self) {
        self.run_round(&mut self.controllers.lock(), Allowances::Renewed);
    }

    /// Runs an extra round, as after a reload. It may block on Redis for half a second.
    pub(super) fn update(&self) {
        self.update_then(|| {});
    }

    /// Runs an extra round, and then `then` before any other round can start.
    pub(super) fn update_then(&self, then: impl FnOnce()) {
        let mut controllers = self.controllers.lock();
        self.run_round(&mut controllers, Allowances::Kept);
        then();
    }

    fn run_round(&self, controllers: &mut Controllers, allowances: Allowances) {
        let Published { snapshot, usage } = &*self.publisher.published();
        let deliveries = &snapshot.plan.deliveries;
        controllers.retain(|tenant, _| deliveries.iter().any(|delivery| delivery.tenant == *tenant));
        let mut windows = Windows::new(self.publisher.settings.timezone.clone());
        let windows = windows.move_to_ms(unix_now_ms());
        let mut exchanges = Vec::new();
        for delivery in deliveries {
            let delivery_totals = &mut controllers
                .entry(delivery.tenant)
                .or_insert_with(|| Controller::new(fastrand::u64(..)))
                .delivery_totals;
            for (strategy, flow) in delivery.flows() {
                delivery_totals.note(delivery, strategy, flow, usage.flows[flow.number].take_new_counts(), windows);
            }
            exchanges.push(delivery_totals.exchange(delivery, windows));
        }
        let answers = self.store.exchange_totals(&exchanges, windows.now());
        let all_progress = self.results.progress.load();
        let mut pacing_states = snapshot.pacing_states.clone();
        for ((delivery, exchange), values) in deliveries.iter().zip(&exchanges).zip(answers) {
            if let Some((controller, values)) = controllers.get_mut(delivery.tenant).zip(values) {
                controller.delivery_totals.learn(exchange, values, windows.now());
                let progress = all_progress.get(delivery.tenant).unwrap_or(const { &BTreeMap::new() });
                controller.update_pacing(delivery, progress, windows, PACING_INTERVAL, &mut pacing_states);
            } else {
                delivery.flows().for_each(|(_, flow)| pacing_states[flow.number].pace.use_offline_allowance());
            }
        }
        let status = |(tenant, controller): (&&'static str, &Controller)| (*tenant, controller.status.clone());
        self.delivery_status.store(Vec::<(_, Status)>::from_iter(controllers.iter().map(status)).into());
        if allowances == Allowances::Renewed {
            usage.flows.iter().for_each(|flow| flow.renew_allowance());
        }
        if !deliveries.is_empty() {
            // This is needed even if nothing was read, since workers take their allowances from each new snapshot.
            self.publisher.publish_pacing_states(snapshot.generation, pacing_states);
        }
    }
}
