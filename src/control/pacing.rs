//! Runs the delivery controllers. Each round collects the workers' counts, exchanges them for the totals in the store,
//! and publishes every strategy's new pacing state in the next snapshot.

use std::{collections::BTreeMap, time::Duration};

use super::Control;
use crate::{
    clock::unix_now_ms,
    decide::Windows,
    delivery::{Controller, Status},
};

pub const PACING_INTERVAL: Duration = Duration::from_secs(1);

/// Each tenant's delivery controller, by the tenant's name.
pub(super) type Controllers = BTreeMap<&'static str, Controller>;

/// What a round does to the part of the pace allowances that has been used.
#[derive(Clone, Copy, PartialEq)]
enum Allowances {
    Renewed,
    Kept,
}

impl Control {
    /// Runs the round that is due once in every `PACING_INTERVAL`. No other round renews the pace allowances.
    pub(super) fn update_pacing_on_schedule(&self) {
        self.run_round(&mut self.controllers.lock(), Allowances::Renewed);
    }

    /// Runs an extra round, as after a reload. It may block on Redis for half a second.
    pub(super) fn update_pacing(&self) {
        self.update_pacing_then(|| {});
    }

    /// Runs an extra round, and then `then` before any other round can start.
    pub(super) fn update_pacing_then(&self, then: impl FnOnce()) {
        let mut controllers = self.controllers.lock();
        self.run_round(&mut controllers, Allowances::Kept);
        then();
    }

    fn run_round(&self, controllers: &mut Controllers, allowances: Allowances) {
        let snapshot = self.shared.snapshot.load_full();
        let deliveries = &snapshot.plan.deliveries;
        controllers.retain(|tenant, _| deliveries.iter().any(|delivery| delivery.tenant == *tenant));
        let mut windows = Windows::new(self.shared.settings.timezone.clone());
        let windows = windows.move_to_ms(unix_now_ms());
        let mut exchanges = Vec::new();
        for delivery in deliveries {
            let delivery_totals = &mut controllers
                .entry(delivery.tenant)
                .or_insert_with(|| Controller::new(fastrand::u64(..)))
                .delivery_totals;
            for (strategy, flow) in delivery.flows() {
                delivery_totals.note(delivery, strategy, flow, snapshot.flows[flow.number].take_new_counts(), windows);
            }
            exchanges.push(delivery_totals.exchange(delivery, windows));
        }
        let answers = self.shared.store.exchange_totals(&exchanges, windows.now());
        let mut pacing_states = snapshot.pacing_states.clone();
        for ((delivery, exchange), values) in deliveries.iter().zip(&exchanges).zip(answers) {
            if let Some((controller, values)) = controllers.get_mut(delivery.tenant).zip(values) {
                controller.delivery_totals.learn(exchange, values, windows.now());
                controller.update_pacing(delivery, windows, PACING_INTERVAL, &mut pacing_states);
            } else {
                delivery.flows().for_each(|(_, flow)| pacing_states[flow.number].pace.use_offline_allowance());
            }
        }
        let status = |(tenant, controller): (&&'static str, &Controller)| (*tenant, controller.status.clone());
        self.delivery_status.store(Vec::<(_, Status)>::from_iter(controllers.iter().map(status)).into());
        if allowances == Allowances::Renewed {
            snapshot.flows.iter().for_each(|flow| flow.renew_allowance());
        }
        if !deliveries.is_empty() {
            // This is needed even if nothing was read, since workers take their allowances from each new snapshot.
            self.publish_pacing_states(snapshot.generation, pacing_states);
        }
    }
}
