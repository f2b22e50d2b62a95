//! The controllers of pace and exposure shares. They do no I/O and read no clock.
//!
//! Every node adds what it has seen to the same totals in the store, reads them back, and works out the same steer from
//! them. So nodes need no leader, and one that restarts carries on where the others are.

mod book;
mod outlook;
mod pace;
mod shares;
#[cfg(test)]
mod simulation;

use std::time::Duration;

use book::Book;
pub use book::{Exchange, Seen, kept_until};
use outlook::{Outlook, usual_yield};
use shares::{Category, Stance};

use crate::{
    config::{EventKind, Fallback},
    decide::{Delivery, Pacing, Sharing, Steer, Windows},
};

/// One tenant's, on one node.
pub struct Controller {
    pub book: Book,
    /// As of the latest steer.
    pub status: Status,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub as_of: i64,
    pub goals: Vec<GoalStatus>,
    pub categories: Vec<CategoryStatus>,
}

#[derive(Clone, Debug)]
pub struct GoalStatus {
    pub strategy: String,
    pub goal: u64,
    pub delivered: u64,
    pub planned: u64,
    pub steer: Steer,
    pub fallback: Fallback,
}

#[derive(Clone, Debug)]
pub struct CategoryStatus {
    pub name: String,
    pub target: f64,
    pub impressions: u64,
    pub stance: Stance,
}

impl Controller {
    /// `writer` tells its additions from those of every other.
    pub fn new(writer: u64) -> Self {
        Self { book: Book::new(writer), status: Status::default() }
    }

    /// Call once the book has been read. It sets the steer of each of the tenant's flows, to last for `interval`.
    pub fn steer(&mut self, delivery: &Delivery, windows: &Windows, interval: Duration, steers: &mut [Steer]) {
        let (book, as_of) = (&self.book, windows.now());
        let targets = delivery.shares.as_ref().map_or(&[][..], |shares| &shares.targets);
        let mut categories = Vec::from_iter(targets.iter().map(|(name, _)| Category {
            impressions: book.of_category(delivery, name, windows) as f64,
            before:
                self.status.categories.iter().find(|old| old.name == *name).map(|old| old.stance).unwrap_or_default(),
            ..Category::default()
        }));
        // Shares compare flows, so a new one is taken to be like the rest.
        let tenants_yield =
            usual_yield(book, delivery.flows().map(|(_, flow)| flow), EventKind::Impression, as_of, 1.0);
        let (mut paces, mut goals) = (Vec::new(), Vec::new());
        for strategy in &delivery.strategies {
            let outlook = |kind, otherwise| {
                let expected = |flow| usual_yield(book, [flow].into_iter(), kind, as_of, otherwise);
                strategy.flows.iter().map(|flow| Outlook::of(book, flow, kind, as_of, expected(flow))).sum::<Outlook>()
            };
            let mut pace = Pacing::FREE;
            if let Some(goal) = strategy.goal {
                let (delivered, plan) = (
                    book.of_strategy(delivery, strategy, goal.kind, windows),
                    pace::Plan::new(strategy, goal, windows),
                );
                // Too high a first guess only slows the start.
                pace = plan.pace(delivered, outlook(goal.kind, 1.0), interval);
                goals.push(GoalStatus {
                    strategy: strategy.name.clone(),
                    goal: goal.per_day,
                    delivered,
                    planned: plan.due_now().round() as u64,
                    steer: Steer { as_of, pace, share: Sharing::NEUTRAL },
                    fallback: strategy.fallback,
                });
            }
            if let Some(category) = strategy.category.map(|place| &mut categories[place]) {
                let outlook = outlook(EventKind::Impression, tenants_yield);
                category.in_flight += outlook.in_flight;
                category.supply_per_s += outlook.supply_per_s * f64::from(pace.rate);
            }
            paces.push(pace);
        }
        let balance = delivery.shares.as_ref().map(|shares| shares::balance(shares, &categories)).unwrap_or_default();
        for (strategy, pace) in delivery.strategies.iter().zip(paces) {
            let share = strategy.category.map_or(Sharing::NEUTRAL, |place| balance[place].sharing);
            strategy.flows.iter().for_each(|flow| steers[flow.number] = Steer { as_of, pace, share });
        }
        let categories = targets.iter().zip(categories).zip(balance).map(|(((name, target), category), stance)| {
            CategoryStatus { name: name.clone(), target: *target, impressions: category.impressions as u64, stance }
        });
        self.status = Status { as_of, goals, categories: categories.collect() };
    }
}
