//! One tenant's caps and strategies, checked.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;

use super::{Document, Enrollment, Experiment, Goal, Model, Partner, Problem, Quotas, Schedule, Shares};
use crate::{
    audience::Expression,
    device::{Digest, Os},
};

#[derive(Debug, Default)]
pub struct Policy {
    pub tenant: String,
    pub file: PathBuf,
    /// Empty if tracking is off.
    pub track_keys: Vec<String>,
    pub live: BTreeMap<String, Expiry>,
    /// The remote audiences that strategies name.
    pub remote: BTreeSet<String>,
    pub caps: Vec<Cap>,
    pub strategies: Vec<Strategy>,
    /// How many of its strategies may bid in one reply. `None` for all.
    pub reply_slots: Option<u32>,
    pub shares: Option<Shares>,
    pub experiments: Vec<Experiment>,
    pub partners: Vec<Partner>,
    /// What it was read from, with the models that it uses.
    pub document: Arc<Document>,
    /// Its number in Redis.
    pub version: Option<u64>,
    /// The operator's, which its loader sets.
    pub quotas: Quotas,
    pub warnings: Vec<Problem>,
}

impl Policy {
    /// The audiences of any kind that enabled strategies name, with repeats.
    pub fn audiences_in_use(&self) -> impl Iterator<Item = &String> {
        let enabled = self.strategies.iter().filter(|strategy| strategy.enabled);
        enabled.flat_map(|strategy| {
            let weighed = strategy.model.iter().flat_map(|model| model.audiences.keys());
            strategy.conditions().flat_map(|condition| condition.expression.audiences()).chain(weighed)
        })
    }
}

/// When an id leaves a live audience, counted from its latest addition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Midnight,
    After(Duration),
}

#[derive(Clone, Debug)]
pub struct Cap {
    pub name: String,
    pub counted: Counted,
    pub limit: u32,
    pub per: Period,
    pub scope: Scope,
}

/// What a cap counts.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counted {
    Bid,
    Impression,
    Click,
}

impl Counted {
    pub fn event(self) -> Option<EventKind> {
        [None, Some(EventKind::Impression), Some(EventKind::Click)][self as usize]
    }

    pub fn name(self) -> &'static str {
        self.event().map_or("bid", EventKind::name)
    }
}

/// What a tracking call reports.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Impression,
    Click,
}

impl EventKind {
    pub const ALL: [Self; 2] = [Self::Impression, Self::Click];

    pub fn name(self) -> &'static str {
        ["impression", "click"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Week,
}

impl Period {
    pub fn name(self) -> &'static str {
        ["hour", "day", "week"][self as usize]
    }

    pub fn usual_length(self) -> Duration {
        Duration::from_secs(3600 * [1, 24, 7 * 24][self as usize])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Channel,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fallback {
    #[default]
    Skip,
    Bid,
}

#[derive(Debug, Default)]
pub struct Strategy {
    pub name: String,
    /// False too if the whole tenant is disabled.
    pub enabled: bool,
    pub ids: Vec<Registration>,
    pub audience: Option<Condition>,
    /// `None` for any.
    pub os: Option<Vec<Os>>,
    /// Places in the policy's caps.
    pub caps: Vec<usize>,
    pub fallback: Fallback,
    pub anonymous: bool,
    pub price: Price,
    pub tiers: Vec<(Condition, Price)>,
    pub second_stage_cpc_fen: Option<u32>,
    /// For each kind of event, the live audiences that it puts the device in.
    pub add_to: [Vec<String>; 2],
    pub repeat_gap: Option<Duration>,
    /// `None` for any.
    pub regions: Option<Vec<String>>,
    pub excluded_regions: Vec<String>,
    /// `None` for always.
    pub schedule: Option<Schedule>,
    pub goal: Option<Goal>,
    /// A place in the targets of the policy's shares.
    pub category: Option<usize>,
    pub model: Option<Arc<Model>>,
    pub enrollment: Option<Enrollment>,
}

impl Strategy {
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.audience.iter().chain(self.tiers.iter().map(|(condition, _)| condition))
    }
}

/// The id by which one channel's medium knows a strategy.
#[derive(Debug)]
pub struct Registration {
    pub channel: usize,
    pub id: MediaId,
    pub line: usize,
}

#[derive(Debug)]
pub struct Condition {
    pub written: String,
    pub expression: Expression,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MediaId {
    Text(String),
    Number(i64),
}

impl MediaId {
    /// A number that stands for it where a request lists the strategies that it asks about.
    pub fn key(&self) -> i64 {
        match self {
            Self::Text(text) => Self::key_of_text(text),
            Self::Number(number) => *number,
        }
    }

    /// From an MD5, so that no tenant can make up an id with the key of another's.
    pub fn key_of_text(id: &str) -> i64 {
        Digest::of(id).fingerprint() as i64
    }
}

impl fmt::Display for MediaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
pub struct Price {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpa_fen: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpc_fen: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpc_factor: Option<f64>,
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fen = |fen: Option<u32>| fen.map(f64::from);
        let values = [self.weight, fen(self.cpa_fen), fen(self.cpc_fen), self.cpc_factor];
        let parts = ["weight", "cpa_fen", "cpc_fen", "cpc_factor"].into_iter().zip(values);
        let parts = Vec::from_iter(parts.filter_map(|(name, value)| Some(format!("{name} {}", value?))));
        if parts.is_empty() { f.write_str("the medium's own price") } else { f.write_str(&parts.join(", ")) }
    }
}

impl Price {
    /// The one that a predicted rate is multiplied by.
    pub fn fen(&self) -> Option<u32> {
        self.cpa_fen.or(self.cpc_fen)
    }

    pub fn factor(&self) -> f64 {
        self.weight.unwrap_or(1.0) * self.cpc_factor.unwrap_or(1.0)
    }
}
