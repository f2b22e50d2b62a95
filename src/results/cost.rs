//! Works out what one strategy's day on one channel cost, as far as that is known, and divides it among its arms.

use super::totals::Totals;

/// Fewer bids than this in a day, with no touch, are taken to have won nothing.
const TELLING_BIDS: i64 = 1000;

/// An amount that may be only a part of the whole cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub fen: f64,
    /// True if a report or a tracking call has given any of it.
    pub has_known_part: bool,
    /// True if some touches cost an amount that nothing has given.
    pub has_unknown_part: bool,
    /// True if some of it was reported for several arms together.
    pub is_apportioned: bool,
}

impl Cost {
    pub fn add(&mut self, other: Self) {
        self.fen += other.fen;
        self.has_known_part |= other.has_known_part;
        self.has_unknown_part |= other.has_unknown_part;
        self.is_apportioned |= other.is_apportioned;
    }

    pub fn whole_fen(self) -> Option<f64> {
        (self.has_known_part && !self.has_unknown_part).then_some(self.fen)
    }

    /// Returns one arm's part of this cost of a day, going by their bids.
    pub fn divided_by_bids(self, arm: &Totals, day: &Totals) -> Self {
        let share = arm.bids as f64 / day.bids as f64;
        Self { fen: self.fen * share, is_apportioned: share > 0.0, ..self }
    }

    /// Returns the cost of one arm's part of `day`. `charged` says which kinds of touch have ever come with a cost there. The
    /// other kind is then taken to be free, as impressions are where clicks are paid for.
    pub fn of_arm(arm: &Totals, day: &Totals, charged: [bool; 2]) -> Self {
        if !day.has_final_report() && day.reported_fen as f64 <= day.tracked_fen && day.priced != [0, 0]
            || day.reports == 0
        {
            let is_unpriced =
                |kind: usize| arm.touches[kind] > arm.priced[kind] && (charged[kind] || charged == [false; 2]);
            // Where no touch has ever come with a cost, so many bids have probably won ads that nothing tracks.
            let has_unknown_part = is_unpriced(0)
                || is_unpriced(1)
                || day.bids >= TELLING_BIDS && arm.bids > 0 && day.priced == [0, 0] && charged == [false; 2];
            return Self {
                fen: arm.tracked_fen,
                has_known_part: arm.priced != [0, 0],
                has_unknown_part,
                is_apportioned: false,
            };
        }
        let measures: [fn(&Totals) -> f64; 5] = [
            |it| it.tracked_fen,
            |it| it.touches[0] as f64,
            |it| it.touches[1] as f64,
            |it| it.bids as f64,
            |it| it.reports as f64,
        ];
        let share =
            measures.iter().find(|measure| measure(day) > 0.0).map_or(0.0, |measure| measure(arm) / measure(day));
        Self {
            fen: day.reported_fen as f64 * share,
            has_known_part: true,
            has_unknown_part: false,
            is_apportioned: share > 0.0 && share < 1.0,
        }
    }
}

impl Totals {
    /// Returns true if the medium's report has the whole of this day.
    pub fn has_final_report(&self) -> bool {
        self.reports > 0 && self.early_reports == 0
    }
}
