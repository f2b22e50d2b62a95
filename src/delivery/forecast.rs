//! What a flow's past says of its future.
//!
//! A medium goes on showing ads on a cached bid, and reports them later still. A controller that looked only at the
//! events counted would overshoot by all of that. So each request let through is taken to *mature*: in part quickly,
//! and in part evenly over the cache time. Events for each matured request give the yield, and the rest are in flight.
//!
//! How much is quick depends on the medium. A few mixes are tried, and each counts as far as it explains the events of
//! the last hours. They differ most just after bidding starts, which is also when the events tell them apart.

use std::iter::Sum;

use super::delivery_totals::{ADMITTED, DeliveryTotals, OFFERED, SLOT_S, event_line, slot};
use crate::{
    config::EventKind,
    decide::{Flow, Window},
};

/// From an impression to its report, as assumed.
const REPORT_DELAY_S: i64 = 300;
/// A device is rarely in use for longer, whatever the medium's cache time.
const LONGEST_CACHE_S: i64 = 4 * 3600;
pub const LONGEST_HISTORY_S: i64 = 2 * (LONGEST_CACHE_S + 2 * REPORT_DELAY_S) + 3600;
const QUICK: Ramp = Ramp { delay_s: 0, length_s: 2 * REPORT_DELAY_S };
const QUICK_PARTS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 0.9];
/// What was expected weighs as much as this many events.
const PRIOR_EVENTS: f64 = 3.0;

/// Each field but the last two adds up over flows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forecast {
    /// Events that are still to come of the bids made.
    pub in_flight: f64,
    /// How far that may be too low, for want of events to judge by.
    pub doubt: f64,
    pub offered_per_s: f64,
    /// The events that those would bring, if all were let through.
    pub supply_per_s: f64,
    /// From a request to its events, on average.
    pub lag_s: f64,
    /// The yield.
    pub per_request: f64,
}

/// A way to mature: not at all for a while, and then evenly.
#[derive(Clone, Copy)]
struct Ramp {
    delay_s: i64,
    length_s: i64,
}

impl Ramp {
    fn slow(flow: &Flow) -> Self {
        Self { delay_s: REPORT_DELAY_S, length_s: flow.cache_s.min(LONGEST_CACHE_S) + REPORT_DELAY_S }
    }

    fn end_s(self) -> i64 {
        self.delay_s + self.length_s
    }

    fn mean_s(self) -> f64 {
        (self.delay_s + self.length_s / 2) as f64
    }

    /// Of requests that were spread evenly over a span, the part that has matured.
    fn maturity(self, span: Window, at: i64) -> f64 {
        let area = |age_s: i64| {
            let age = (age_s - self.delay_s).max(0) as f64 / self.length_s as f64;
            self.length_s as f64 * if age < 1.0 { age * age / 2.0 } else { age - 0.5 }
        };
        (area(at - span.start) - area(at - span.end)) / (span.end - span.start) as f64
    }

    /// How many of the requests matured in each slot from `first` on, and how many have yet to.
    fn mature(self, slots: &[Slot], first: usize) -> (Vec<f64>, f64) {
        let (mut by_slot, mut immature) = (vec![0.0; slots.len() - first], 0.0);
        for (place, requests) in slots.iter().enumerate().filter(|(_, slot)| slot.admitted > 0.0) {
            let start = place.max(first);
            let mut matured = self.maturity(requests.span, slots[start].span.start);
            for (sum, later) in by_slot[start - first..].iter_mut().zip(&slots[start..]) {
                if matured >= 1.0 {
                    break;
                }
                let before = std::mem::replace(&mut matured, self.maturity(requests.span, later.span.end));
                *sum += requests.admitted * (matured - before);
            }
            immature += requests.admitted * (1.0 - matured).max(0.0);
        }
        (by_slot, immature)
    }
}

struct Slot {
    /// As far as it has come.
    span: Window,
    admitted: f64,
    events: f64,
}

/// What the yield is measured over.
fn window_s(flow: &Flow) -> i64 {
    (Ramp::slow(flow).end_s() + 3600).max(2 * 3600)
}

pub fn history_s(flow: &Flow) -> i64 {
    window_s(flow) + Ramp::slow(flow).end_s()
}

/// Events for each request let through, over the last week or two. `otherwise` holds until there have been some.
pub fn usual_yield<'a>(
    delivery_totals: &DeliveryTotals,
    flows: impl Iterator<Item = &'a Flow>,
    kind: EventKind,
    now: i64,
    otherwise: f64,
) -> f64 {
    let (mut events, mut settled) = (1.0, 1.0 / otherwise);
    for flow in flows {
        // Leaving out the latest requests, and not their events, errs towards fewer bids.
        let latest = (slot(now - Ramp::slow(flow).end_s()).start..=now).step_by(SLOT_S as usize).map(slot);
        let latest: f64 = latest.map(|slot| delivery_totals.of_flow(flow, slot, ADMITTED)).sum();
        let admitted = delivery_totals.of_late(flow, ADMITTED, now);
        if admitted > 2.0 * latest {
            (events, settled) =
                (events + delivery_totals.of_late(flow, event_line(kind), now), settled + admitted - latest);
        }
    }
    events / settled
}

impl Forecast {
    /// `expected` is the yield to assume while the last hours say little.
    pub fn of(delivery_totals: &DeliveryTotals, flow: &Flow, kind: EventKind, now: i64, expected: f64) -> Self {
        let read = |slot: Window| Slot {
            span: Window { end: slot.end.min(now + 1), ..slot },
            admitted: delivery_totals.of_flow(flow, slot, ADMITTED),
            events: delivery_totals.of_flow(flow, slot, event_line(kind)),
        };
        let slots =
            Vec::from_iter((slot(now - history_s(flow)).start..=now).step_by(SLOT_S as usize).map(slot).map(read));
        let (slow, admitted) = (Ramp::slow(flow), |slots: &[Slot]| slots.iter().map(|slot| slot.admitted).sum::<f64>());
        let place_of = |time: i64| slots.partition_point(|slot| slot.span.end <= time);
        let mut first = place_of(now - window_s(flow));
        // Where bidding has since stopped or slowed, all that the window has is a tail, which no mix describes well.
        if admitted(&slots[..first]) > 2.0 * admitted(&slots[first..]) {
            first = place_of(now - window_s(flow) + slow.end_s());
        }
        let ((quickly, quick_rest), (slowly, slow_rest)) = (QUICK.mature(&slots, first), slow.mature(&slots, first));
        let events: f64 = slots[first..].iter().map(|slot| slot.events).sum();

        let fits = QUICK_PARTS.map(|part| {
            let mix = |quick: f64, slow: f64| part * quick + (1.0 - part) * slow;
            let by_slot = || quickly.iter().zip(&slowly).map(|(&quick, &slow)| mix(quick, slow));
            let (matured, immature) = (by_slot().sum::<f64>(), mix(quick_rest, slow_rest));
            // Events that come sooner than the mix has them would otherwise make the first minutes' yield boundless.
            let most = (4.0 * events / (matured + immature + PRIOR_EVENTS)).max(expected);
            let per_request = ((events + PRIOR_EVENTS) / (matured + PRIOR_EVENTS / expected)).min(most);
            // Roots give counts of any size about the same scatter.
            let miss = |(matured, slot): (f64, &Slot)| {
                ((matured * per_request + 1.0).sqrt() - (slot.events + 1.0).sqrt()).powi(2)
            };
            let misfit = 4.0 * by_slot().zip(&slots[first..]).map(miss).sum::<f64>();
            (misfit, [per_request, per_request * immature, mix(QUICK.mean_s(), slow.mean_s())])
        });
        let least_misfit = fits.iter().map(|fit| fit.0).fold(f64::INFINITY, f64::min);
        let busy_slots = slots[first..].iter().filter(|slot| slot.events > 0.0).count().max(1);
        // Impressions come in runs, and no mix is exact, so the best fit says how much scatter is ordinary.
        let scatter = (least_misfit / busy_slots as f64).max(1.0);
        let weights = fits.map(|(misfit, _)| ((least_misfit - misfit) / (4.0 * scatter)).exp());
        let mean = |place: usize| fits.iter().zip(weights).map(|(fit, weight)| fit.1[place] * weight).sum::<f64>();
        let [per_request, in_flight, lag_s] = [0, 1, 2].map(|place| mean(place) / weights.iter().sum::<f64>());

        let last = slot(now - SLOT_S);
        let offered = delivery_totals.of_flow(flow, last, OFFERED) + delivery_totals.of_flow(flow, slot(now), OFFERED);
        let offered_per_s = offered / (now + 1 - last.start) as f64;
        let supply_per_s = offered_per_s * per_request;
        Self {
            in_flight,
            doubt: in_flight / (events + PRIOR_EVENTS).sqrt(),
            offered_per_s,
            supply_per_s,
            lag_s,
            per_request,
        }
    }
}

impl Sum for Forecast {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| {
            let (offered_per_s, supply_per_s) =
                (sum.offered_per_s + part.offered_per_s, sum.supply_per_s + part.supply_per_s);
            // While nothing is offered, any of the flows may be the first to be.
            let (lag_s, per_request) = match supply_per_s > 0.0 {
                true => (
                    (sum.lag_s * sum.supply_per_s + part.lag_s * part.supply_per_s) / supply_per_s,
                    supply_per_s / offered_per_s,
                ),
                false => (sum.lag_s.max(part.lag_s), sum.per_request.max(part.per_request)),
            };
            let (in_flight, doubt) = (sum.in_flight + part.in_flight, sum.doubt + part.doubt);
            Self { in_flight, doubt, offered_per_s, supply_per_s, lag_s, per_request }
        })
    }
}
