//! What the delivery controllers last said about one strategy, and how long their word holds.

use super::Windows;
use crate::{
    config::{Fallback, Period},
    limits,
};

/// The default is that of a strategy whose counts have never been read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PacingState {
    /// The Unix time of the counts that it was worked out from.
    pub as_of: i64,
    pub pace: Pacing,
    pub share: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pacing {
    /// The part of its requests on which the strategy may bid.
    pub rate: f32,
    /// How many a node may let through in a round. It bounds a surge that the rate has yet to answer.
    pub allowance: u32,
    /// The same for a round in which the totals cannot be read, when no rate would answer it.
    pub blind_allowance: u32,
    pub is_goal_reached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sharing {
    /// The part of its requests on which the category may bid.
    pub rate: f32,
    /// Multiplies its weights.
    pub boost: f32,
}

impl Pacing {
    pub const FREE: Self = Self { rate: 1.0, allowance: u32::MAX, blind_allowance: u32::MAX, is_goal_reached: false };
    pub const STOPPED: Self = Self { rate: 0.0, ..Self::FREE };

    pub fn go_blind(&mut self) {
        self.allowance = self.allowance.min(self.blind_allowance);
    }

    /// Leaves one worker's part of the allowance. What does not divide evenly goes to each `turn` in turn.
    pub fn share_out(&mut self, workers: u32, turn: u32) {
        self.allowance = self.allowance / workers + u32::from(turn % workers < self.allowance % workers);
    }
}

impl Sharing {
    pub const NEUTRAL: Self = Self { rate: 1.0, boost: 1.0 };
}

impl Default for Sharing {
    fn default() -> Self {
        Self::NEUTRAL
    }
}

impl Default for PacingState {
    fn default() -> Self {
        Self { as_of: 0, pace: Pacing::FREE, share: Sharing::NEUTRAL }
    }
}

impl PacingState {
    fn is_of_today(&self, windows: &Windows) -> bool {
        let day = windows.of(Period::Day);
        (day.start..day.end).contains(&self.as_of)
    }

    /// Without fresh counts a goal cannot be kept, so the strategy takes its fallback: to stop, or to go on as it was.
    pub fn pacing(&self, fallback: Fallback, windows: &Windows) -> Pacing {
        let is_stale = windows.now().abs_diff(self.as_of) > limits::PACE_LAPSE.as_secs();
        match self.pace.is_goal_reached {
            true if self.is_of_today(windows) => self.pace,
            true => Pacing::STOPPED,
            false if is_stale && fallback == Fallback::Skip => Pacing::STOPPED,
            false => self.pace,
        }
    }

    pub fn sharing(&self, windows: &Windows) -> Sharing {
        let is_fresh = windows.now().abs_diff(self.as_of) < limits::SHARES_LAPSE.as_secs();
        if is_fresh && self.is_of_today(windows) { self.share } else { Sharing::NEUTRAL }
    }
}
