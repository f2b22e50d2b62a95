//! What a flow's recent past says of its future.
//!
//! A medium goes on showing ads on a cached bid, and reports them later still. A controller that looked only at the
//! events counted would overshoot by all of that. So each request let through is taken to *mature*, evenly, over the
//! cache time and a few minutes. Events for each matured request give the yield, and the rest are in flight.

use std::iter::Sum;

use super::book::{ADMITTED, Book, OFFERED, SLOT_S, event_line, slot};
use crate::{config::EventKind, decide::Flow};

/// From an impression to its report, as assumed. Assuming too much slows the start, and too little overshoots.
const REPORT_DELAY_S: i64 = 300;
const YIELD_WINDOW_S: i64 = 2 * 3600;
/// A device is rarely in use for longer, whatever the medium's cache time.
const LONGEST_CACHE_S: i64 = 4 * 3600;
pub const LONGEST_HISTORY_S: i64 = YIELD_WINDOW_S + LONGEST_CACHE_S + 2 * REPORT_DELAY_S;
/// Until more is known, this many requests are taken to have brought as many events.
const PRIOR_REQUESTS: f64 = 3.0;

/// Each field adds up over flows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// Events that are still to come of the bids made.
    pub in_flight: f64,
    /// How far that may be too low, for want of events to judge by.
    pub doubt: f64,
    pub offered_per_s: f64,
    /// The events that those would bring, if all were let through.
    pub supply_per_s: f64,
    /// Events that would then be in flight.
    pub supply_in_flight: f64,
}

fn maturing_s(flow: &Flow) -> i64 {
    flow.cache_s.min(LONGEST_CACHE_S) + REPORT_DELAY_S
}

pub fn history_s(flow: &Flow) -> i64 {
    YIELD_WINDOW_S + REPORT_DELAY_S + maturing_s(flow)
}

impl Outlook {
    pub fn of(book: &Book, flow: &Flow, kind: EventKind, now: i64) -> Self {
        let (window_start, maturing_s) = (slot(now - YIELD_WINDOW_S).start, maturing_s(flow) as f64);
        let (mut events, mut matured, mut immature) = (0.0, 0.0, 0.0);
        for slot in (slot(now - history_s(flow)).start..=now).step_by(SLOT_S as usize).map(slot) {
            // The mean over the slot's requests, of a ramp whose integral this is.
            let area = |age_s: i64| {
                let age = (age_s - REPORT_DELAY_S).max(0) as f64 / maturing_s;
                maturing_s * if age < 1.0 { age * age / 2.0 } else { age - 0.5 }
            };
            let end = slot.end.min(now + 1);
            let maturity = |at: i64| (area(at - slot.start) - area(at - end)) / (end - slot.start) as f64;
            let admitted = book.of_flow(flow, slot, ADMITTED);
            matured += admitted * (maturity(now) - maturity(window_start));
            immature += admitted * (1.0 - maturity(now));
            events += if slot.start >= window_start { book.of_flow(flow, slot, event_line(kind)) } else { 0.0 };
        }
        // Events that come sooner than assumed would otherwise make the first minutes' yield look boundless.
        let most = (4.0 * events / (matured + immature + PRIOR_REQUESTS)).max(1.0);
        let per_request = ((events + PRIOR_REQUESTS) / (matured + PRIOR_REQUESTS)).min(most);

        let last = slot(now - SLOT_S);
        let offered = book.of_flow(flow, last, OFFERED) + book.of_flow(flow, slot(now), OFFERED);
        let offered_per_s = offered / (now + 1 - last.start) as f64;
        let (in_flight, supply_per_s) = (immature * per_request, offered_per_s * per_request);
        let supply_in_flight = supply_per_s * (REPORT_DELAY_S as f64 + maturing_s / 2.0);
        Self {
            in_flight,
            doubt: in_flight / (events + PRIOR_REQUESTS).sqrt(),
            offered_per_s,
            supply_per_s,
            supply_in_flight,
        }
    }

    /// From a request to its events, on average.
    pub fn lag_s(&self) -> f64 {
        if self.supply_per_s > 0.0 { self.supply_in_flight / self.supply_per_s } else { 0.0 }
    }

    pub fn events_per_request(&self) -> f64 {
        if self.supply_per_s > 0.0 { self.supply_per_s / self.offered_per_s } else { 1.0 }
    }
}

impl Sum for Outlook {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            in_flight: sum.in_flight + part.in_flight,
            doubt: sum.doubt + part.doubt,
            offered_per_s: sum.offered_per_s + part.offered_per_s,
            supply_per_s: sum.supply_per_s + part.supply_per_s,
            supply_in_flight: sum.supply_in_flight + part.supply_in_flight,
        })
    }
}
