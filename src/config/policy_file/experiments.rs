//! `[experiments.NAME]`, and a strategy's part in one.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use toml::Spanned;

use super::Checker;
use crate::{
    limits,
    text::{self, quoted},
};

#[derive(Debug)]
pub struct Experiment {
    pub name: String,
    pub arms: Vec<Arm>,
    pub split: Split,
}

#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub tag: u64,
    /// Multiplies the bid's own.
    pub weight: Option<f64>,
    pub is_holdout: bool,
}

#[derive(Clone, Debug)]
pub enum Split {
    /// For each arm, the first bucket after its own.
    Buckets(Vec<u32>),
    /// The arm for each channel and each of its medium's experiment ids.
    MediumIds(HashMap<(usize, u32), u8>),
}

impl Split {
    pub const BUCKETS: u32 = 10_000;
}

/// A strategy's part in an experiment.
#[derive(Debug)]
pub struct Enrollment {
    /// A place in the policy's experiments.
    pub experiment: usize,
    /// The only arms in which it bids. `None` for all but holdouts, and for requests that are in no arm.
    pub arms: Option<Vec<usize>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [experiments.NAME] table")]
pub struct ExperimentFile {
    arms: Vec<ArmFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { name = \"b\", percent = 50 }")]
struct ArmFile {
    name: Spanned<String>,
    percent: Option<Spanned<f64>>,
    ids: Option<BTreeMap<Spanned<String>, Vec<Spanned<u32>>>>,
    tag: Option<u64>,
    weight: Option<Spanned<f64>>,
    #[serde(default)]
    holdout: bool,
}

impl Checker<'_> {
    pub(super) fn experiment(&mut self, name: &Spanned<String>, file: &ExperimentFile) -> Experiment {
        self.source.accept(name, text::check_label("an experiment's name", name.get_ref()));
        if !(1..=limits::ARMS_PER_EXPERIMENT).contains(&file.arms.len()) {
            self.source.error(name, format!("an experiment must have 1 to {} arms", limits::ARMS_PER_EXPERIMENT));
        }
        if !self.file.strategies.values().any(|strategy| strategy.experiment.as_ref() == Some(name)) {
            self.source.warn(name, format!("no strategy names experiment {}", quoted(name.get_ref())));
        }
        let (mut arms, mut names, mut tags) = (Vec::new(), HashSet::new(), HashSet::new());
        let is_by_device = file.arms.first().is_some_and(|arm| arm.percent.is_some());
        for (place, arm) in (1..).zip(&file.arms) {
            let (name, tag) = (arm.name.get_ref(), arm.tag.unwrap_or(place));
            self.source.accept(&arm.name, text::check_label("an arm's name", name));
            if !names.insert(name) {
                self.source.error(&arm.name, format!("two arms are named {}", quoted(name)));
            }
            if !tags.insert(tag) {
                self.source.error(&arm.name, format!("two arms have tag {tag}; with none, an arm's tag is its place"));
            }
            if (arm.percent.is_some(), arm.ids.is_some()) != (is_by_device, !is_by_device) {
                let message = "give every arm a `percent` of the devices, or else every arm the medium's `ids`";
                self.source.error(&arm.name, message);
            }
            if let Some(weight) = arm.weight.as_ref().filter(|_| arm.holdout) {
                self.source.error(weight, "nothing bids in a holdout; remove `weight` or `holdout`");
            }
            let weight = self.factor("weight", &arm.weight, &[], |_| None);
            arms.push(Arm { name: name.clone(), tag, weight, is_holdout: arm.holdout });
        }
        let split = if is_by_device { self.buckets(name, &file.arms) } else { self.medium_ids(&file.arms) };
        Experiment { name: name.get_ref().clone(), arms, split }
    }

    fn buckets(&mut self, name: &Spanned<String>, arms: &[ArmFile]) -> Split {
        let mut sum = 0.0;
        let end = |arm: &ArmFile| {
            sum += self.number("percent", arm.percent.as_ref(), 0.0, 100.0).unwrap_or(0.0);
            (sum / 100.0 * f64::from(Split::BUCKETS)).round() as u32
        };
        let ends = Vec::from_iter(arms.iter().map(end));
        if ends.last() > Some(&Split::BUCKETS) {
            self.source.error(name, format!("the arms add up to {sum:.2} percent; they may have at most 100"));
        } else if sum > 0.0 && sum <= 1.0 {
            self.source.warn(name, format!("the arms add up to {sum:.2} percent of the devices; all would be 100"));
        }
        Split::Buckets(ends)
    }

    fn medium_ids(&mut self, arms: &[ArmFile]) -> Split {
        let mut owners = HashMap::new();
        for (place, arm) in (0..=u8::MAX).zip(arms) {
            for (name, ids) in arm.ids.iter().flatten() {
                if self.source.has_enough_errors() {
                    break;
                }
                let Some(channel) = self.source.accept(name, self.settings.channel(name.get_ref())) else { continue };
                for id in ids {
                    if owners.insert((channel, *id.get_ref()), place).is_some_and(|other| other != place) {
                        self.source.error(id, format!("experiment id {id} of channel `{name}` is in two arms"));
                    }
                }
            }
        }
        Split::MediumIds(owners)
    }

    pub(super) fn enrollment(
        &mut self,
        experiment: &Option<Spanned<String>>,
        arms: &Option<Spanned<Vec<Spanned<String>>>>,
    ) -> Option<Enrollment> {
        let Some(name) = experiment else {
            self.source.error(arms.as_ref()?, "say whose arms these are, with `experiment`");
            return None;
        };
        self.refuse_empty("arms", arms);
        let place = self.place_of("experiment", name, self.file.experiments.keys())?;
        let known = &self.file.experiments[name].arms;
        let mut arm = |name: &Spanned<String>| {
            let place =
                self.place_of("arm", name, known.iter().take(limits::ARMS_PER_EXPERIMENT).map(|arm| &arm.name))?;
            if known[place].holdout {
                self.source.error(name, format!("arm {} is a holdout, in which nothing bids", quoted(name.get_ref())));
            }
            Some(place)
        };
        Some(Enrollment {
            experiment: place,
            arms: arms.as_ref().map(|arms| arms.get_ref().iter().filter_map(&mut arm).collect()),
        })
    }
}
