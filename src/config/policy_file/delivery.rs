//! When a strategy runs and how much it is to deliver: hours, goals and exposure shares.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::Checker;
use crate::{
    config::{Channel, DAY_S, EventKind, Schedule, schedule},
    limits,
    text::{self, quoted},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    pub kind: EventKind,
    pub per_day: u64,
    pub pace: Pace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pace {
    #[default]
    Even,
    Asap,
}

/// Every part of a whole is from 0 to 1 here, and in percent in the file.
#[derive(Clone, Debug)]
pub struct Shares {
    /// Each category's name and its part of the day's impressions. They add up to 1.
    pub targets: Vec<(String, f64)>,
    pub tolerance: f64,
    /// How many categories may be boosted at once, and how many held back.
    pub places: usize,
    pub boost: f64,
    pub max_volume_loss: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { count = \"impression\", per_day = 100000 }")]
pub struct GoalFile {
    count: EventKind,
    per_day: Spanned<u64>,
    #[serde(default)]
    pace: Pace,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [shares] table")]
pub struct SharesFile {
    pub(super) targets: BTreeMap<Spanned<String>, Spanned<f64>>,
    tolerance: Option<Spanned<f64>>,
    places: Option<Spanned<u32>>,
    boost: Option<Spanned<f64>>,
    max_volume_loss: Option<Spanned<f64>>,
}

type List = Option<Spanned<Vec<Spanned<String>>>>;

impl Checker<'_> {
    pub(super) fn schedule(&mut self, hours: &List, weekdays: &List, channels: &[&Channel]) -> Option<Schedule> {
        let written = hours.as_ref().or(weekdays.as_ref())?;
        self.refuse_empty("hours", hours);
        self.refuse_empty("weekdays", weekdays);
        let spans = self.each_of(hours, schedule::read_hours).unwrap_or(Vec::from_iter(Some(0..DAY_S)));
        let days = self.each_of(weekdays, schedule::read_weekday).unwrap_or((0..7).collect());
        let schedule = Schedule::new(&days, &spans)?;
        for channel in channels {
            if schedule.shortest_run_s().is_some_and(|run_s| run_s <= channel.min_cache_time.as_secs() as i64) {
                let (name, time) = (&channel.name, humantime::format_duration(channel.min_cache_time));
                let message = format!(
                    "channel `{name}` caches every answer for {time}, so bidding there stops that long before these \
                     hours end, and in the shortest of them it never starts; make them longer"
                );
                self.source.warn(written, message);
            }
        }
        Some(schedule)
    }

    fn each_of<T>(&mut self, list: &List, read: fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        let items = list.as_ref()?.get_ref().iter();
        Some(items.filter_map(|item| self.source.accept(item, read(item.get_ref()))).collect())
    }

    pub(super) fn goal(&mut self, written: &Spanned<GoalFile>) -> Goal {
        self.require_tracking(written);
        let GoalFile { count, per_day, pace } = written.get_ref();
        let per_day = self.source.within(Some(per_day.clone()), limits::DAILY_GOAL).unwrap_or(1);
        Goal { kind: *count, per_day, pace: *pace }
    }

    pub(super) fn category(&mut self, name: &Spanned<String>) -> Option<usize> {
        let Some(shares) = &self.file.shares else {
            self.source.error(name, "a category needs a target; add [shares] with targets = { NAME = PERCENT, … }");
            return None;
        };
        self.place_of("category", name, shares.get_ref().targets.keys())
    }

    pub(super) fn shares(&mut self, written: &Spanned<SharesFile>) -> Shares {
        self.require_tracking(written);
        let file = written.get_ref();
        for (name, percent) in &file.targets {
            self.source.accept(name, text::check_label("a category's name", name.get_ref()));
            self.number("a target, in percent,", Some(percent), 0.01, 100.0);
            if !self.file.strategies.values().any(|strategy| strategy.category.as_ref() == Some(name)) {
                let message =
                    format!("no strategy has category {}, so the others share its part", quoted(name.get_ref()));
                self.source.warn(name, message);
            }
        }
        // Thirds and sevenths cannot be written exactly.
        let sum: f64 = file.targets.values().map(Spanned::get_ref).sum();
        if !(99.5..=100.5).contains(&sum) {
            self.source.error(written, format!("the targets are in percent, and add up to {sum:.1}; make it 100"));
        }
        let most_places = limits::CATEGORIES_PER_TENANT as u32;
        Shares {
            targets: file.targets.iter().map(|(name, part)| (name.get_ref().clone(), part.get_ref() / sum)).collect(),
            tolerance: self.number("tolerance", file.tolerance.as_ref(), 0.01, 50.0).unwrap_or(0.5) / 100.0,
            places: self.source.within(file.places.clone(), most_places).unwrap_or(3) as usize,
            boost: self.number("boost", file.boost.as_ref(), 1.0, 5.0).unwrap_or(1.5),
            max_volume_loss: self.number("max_volume_loss", file.max_volume_loss.as_ref(), 1.0, 99.0).unwrap_or(75.0)
                / 100.0,
        }
    }

    pub(super) fn number(&mut self, what: &str, written: Option<&Spanned<f64>>, least: f64, most: f64) -> Option<f64> {
        let value = Some(*written?.get_ref()).filter(|value| (least..=most).contains(value));
        self.source.accept(written?, value.ok_or_else(|| format!("{what} must be from {least} to {most}")))
    }
}
