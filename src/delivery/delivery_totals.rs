//! A node's copy of one tenant's totals, and what it has yet to add to them. docs/formats.md says how they are stored.
//!
//! There is a page for each day, with each strategy's and category's events. There is another for each slot of five
//! minutes, with what each flow was offered, let through and got, from which the controllers learn how it behaves, and one
//! with the same for each seven days.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use xxhash_rust::xxh3::xxh3_64;

use super::forecast;
use crate::{
    config::{EventKind, Period, WEEK_S},
    decide::{Delivery, Flow, PacedStrategy, Window, Windows},
};

pub const SLOT_S: i64 = 300;
/// Other nodes, whose clocks or rounds are behind, may add to a slot for this long after its end.
const SETTLING_S: i64 = 15;

/// What has happened to a flow: requests offered, requests let through, impressions and clicks.
pub type Seen = [u64; 4];
pub const OFFERED: usize = 0;
pub const ADMITTED: usize = 1;

pub fn event_line(kind: EventKind) -> usize {
    2 + kind as usize
}

type Pages = BTreeMap<Window, BTreeMap<u64, u64>>;

/// One round's dealings with the store.
pub struct Exchange {
    pub tenant: &'static str,
    /// Additions that may have been made are sent again under the same two numbers, by which the store knows them.
    pub writer: u64,
    pub sequence: u64,
    pub additions: Pages,
    pub wanted: Vec<(Window, Arc<[u64]>)>,
}

pub struct DeliveryTotals {
    writer: u64,
    totals: BTreeMap<Window, HashMap<u64, Total>>,
    unsent: Pages,
    unconfirmed: Pages,
    sequence: u64,
    /// Slots that start before this have been read whole, for these lines.
    read_until: i64,
    slot_lines: Arc<[u64]>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    value: u64,
    /// By which it has fallen in the store. Totals only rise, so Redis has lost that.
    lost: u64,
}

fn page(time: i64, length_s: i64) -> Window {
    let start = time - time.rem_euclid(length_s);
    Window { start, end: start + length_s }
}

pub fn slot(time: i64) -> Window {
    page(time, SLOT_S)
}

fn weeks(now: i64) -> [Window; 2] {
    [now, now - WEEK_S].map(|time| page(time, WEEK_S))
}

pub fn kept_until(page: &Window) -> i64 {
    page.end + (page.end - page.start).max(forecast::LONGEST_HISTORY_S + 3600)
}

fn line(delivery: &Delivery, what: &str, name: &str) -> u64 {
    xxh3_64([what, delivery.tenant, name].join("\n").as_bytes())
}

impl DeliveryTotals {
    /// No other book may have the same writer.
    pub fn new(writer: u64) -> Self {
        let (totals, unsent, unconfirmed, slot_lines) = Default::default();
        Self { writer, totals, unsent, unconfirmed, sequence: 0, read_until: 0, slot_lines }
    }

    pub fn note(&mut self, delivery: &Delivery, strategy: &PacedStrategy, flow: &Flow, seen: Seen, windows: &Windows) {
        let mut add = |page: Window, line: u64, amount: u64| {
            if amount > 0 {
                *self.unsent.entry(page).or_default().entry(line).or_default() += amount;
            }
        };
        for page in [slot(windows.now()), weeks(windows.now())[0]] {
            (0..).zip(seen).for_each(|(place, amount)| add(page, flow.id ^ place, amount));
        }
        let day = windows.of(Period::Day);
        for kind in EventKind::ALL {
            add(day, line(delivery, kind.name(), &strategy.name), seen[event_line(kind)]);
        }
        if let Some((shares, place)) = delivery.shares.as_ref().zip(strategy.category) {
            add(day, line(delivery, "category", &shares.targets[place].0), seen[event_line(EventKind::Impression)]);
        }
    }

    pub fn exchange(&mut self, delivery: &Delivery, windows: &Windows) -> Exchange {
        let now = windows.now();
        for pages in [&mut self.unsent, &mut self.unconfirmed] {
            pages.retain(|page, _| kept_until(page) > now);
        }
        if self.unconfirmed.is_empty() {
            (self.unconfirmed, self.sequence) = (std::mem::take(&mut self.unsent), self.sequence + 1);
        }
        let slot_lines = Arc::from_iter(delivery.flows().flat_map(|(_, flow)| (0..4).map(|place| flow.id ^ place)));
        let history_s = delivery.flows().map(|(_, flow)| forecast::history_s(flow)).max().unwrap_or(0);
        let (oldest, day) = (slot(now - history_s).start, windows.of(Period::Day));
        if slot_lines != self.slot_lines || self.read_until > now {
            self.read_until = 0;
        }
        (self.read_until, self.slot_lines) = (self.read_until.max(oldest), slot_lines);
        self.totals.retain(|page, _| page.start >= oldest || *page == day || weeks(now).contains(page));

        let goals = delivery.strategies.iter().filter_map(|it| Some(line(delivery, it.goal?.kind.name(), &it.name)));
        let categories = delivery.shares.iter().flat_map(|shares| &shares.targets);
        let day_lines = goals.chain(categories.map(|(name, _)| line(delivery, "category", name))).collect();
        let slots = (self.read_until..=now).step_by(SLOT_S as usize).map(slot).chain(weeks(now));
        let wanted = slots.map(|page| (page, self.slot_lines.clone())).chain([(day, day_lines)]).collect();
        let (tenant, additions) = (delivery.tenant, self.unconfirmed.clone());
        Exchange { tenant, writer: self.writer, sequence: self.sequence, additions, wanted }
    }

    /// Takes the values of the lines wanted, which the store gives only once it has made the additions.
    pub fn learn(&mut self, exchange: &Exchange, values: Vec<Vec<u64>>, now: i64) {
        self.unconfirmed.clear();
        for ((page, lines), values) in exchange.wanted.iter().zip(values) {
            let unsent = |line| self.unsent.get(page).and_then(|page| page.get(line)).unwrap_or(&0);
            let totals = self.totals.entry(*page).or_default();
            for (line, stored) in lines.iter().zip(values) {
                let (total, read) = (totals.entry(*line).or_default(), stored + unsent(line));
                total.lost = total.lost.max(total.value.saturating_sub(read));
                total.value = read + total.lost;
            }
        }
        // After an outage the other nodes catch up too, so those slots are read a few times more.
        self.read_until = (self.read_until + 4 * SLOT_S).min(slot(now - SETTLING_S).start);
    }

    fn total(&self, page: Window, line: u64) -> u64 {
        self.totals.get(&page).and_then(|page| page.get(&line)).map_or(0, |total| total.value)
    }

    pub fn of_flow(&self, flow: &Flow, slot: Window, place: usize) -> f64 {
        self.total(slot, flow.id ^ place as u64) as f64
    }

    /// Over the last seven to fourteen days.
    pub fn of_late(&self, flow: &Flow, place: usize, now: i64) -> f64 {
        weeks(now).into_iter().map(|week| self.of_flow(flow, week, place)).sum()
    }

    pub fn of_strategy(
        &self,
        delivery: &Delivery,
        strategy: &PacedStrategy,
        kind: EventKind,
        windows: &Windows,
    ) -> u64 {
        self.total(windows.of(Period::Day), line(delivery, kind.name(), &strategy.name))
    }

    pub fn of_category(&self, delivery: &Delivery, name: &str, windows: &Windows) -> u64 {
        self.total(windows.of(Period::Day), line(delivery, "category", name))
    }
}
