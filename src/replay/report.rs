//! The results of a replay: how many requests were replayed, and which bids each strategy gains, loses or reprices.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::Bids;
use crate::{
    config::{Policy, Price},
    decide::{PolicyRevision, Query},
    device::Digest,
    interactions::Interaction,
};

#[derive(Serialize)]
pub struct Report {
    /// The times of the first and the last line.
    pub span: Option<(Timestamp, Timestamp)>,
    pub replayed: u64,
    pub left_out: BTreeMap<LeftOut, u64>,
    /// Requests for which a policy needed a live or remote audience that the log does not have.
    pub with_assumed_facts: u64,
    /// Requests for which the policy in force gives the same bids as were logged.
    pub as_logged: u64,
    /// Requests that were logged under a policy other than the one in force.
    pub under_another_policy: u64,
    /// Requests that were logged with other imported audiences than those in force.
    pub with_other_audiences: u64,
    #[serde(skip)]
    pub is_last_under_another_policy: bool,
    /// How the candidate's bids differ from those of the policy in force.
    #[serde(skip)]
    pub against_policy: Changes,
    /// How the candidate's bids differ from those that were logged.
    #[serde(skip)]
    pub against_log: Changes,
    #[serde(skip)]
    in_force: PolicyRevision,
    #[serde(skip)]
    most_examples: usize,
}

/// Why a logged request was not replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    /// The request was invalid, a ping or a second-stage request.
    NotForBids,
    /// The request was decided without the store.
    Fallback,
    PausedChannel,
    UnknownChannel,
    /// The request has an id that has since been erased.
    Erased,
}

/// The change in each strategy's bids, keyed by its name.
#[derive(Clone, Default, Serialize)]
pub struct Changes(pub BTreeMap<String, Change>);

/// One strategy's number of bids before and after the change of policy, and the requests that differ.
#[derive(Clone, Default, Serialize)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    pub gained: Cases,
    pub lost: Cases,
    pub repriced: Cases,
}

/// The requests on which a strategy's bid changed in one way: gained, lost or repriced.
#[derive(Clone, Default, Serialize)]
pub struct Cases {
    pub count: u64,
    /// The first few such requests, each from a different device.
    pub examples: Vec<Example>,
}

/// One request on which a strategy's bid changed. A price of `None` means no bid.
#[derive(Clone, Serialize)]
pub struct Example {
    pub request_id: String,
    pub channel: String,
    pub device_md5: Option<Digest>,
    pub before: Option<Price>,
    pub after: Option<Price>,
}

impl Report {
    pub(super) fn new(policies: [&Policy; 2], in_force: PolicyRevision, most_examples: usize) -> Self {
        let strategies = policies.iter().flat_map(|policy| &policy.strategies).filter(|strategy| strategy.enabled);
        let changes = Changes(strategies.map(|strategy| (strategy.name.clone(), Change::default())).collect());
        Self {
            span: None,
            replayed: 0,
            left_out: BTreeMap::new(),
            with_assumed_facts: 0,
            as_logged: 0,
            under_another_policy: 0,
            with_other_audiences: 0,
            is_last_under_another_policy: false,
            against_policy: changes.clone(),
            against_log: changes,
            in_force,
            most_examples,
        }
    }

    pub(super) fn note_line(&mut self, line: &Interaction, revision: Option<&PolicyRevision>) {
        let (first, last) = self.span.unwrap_or((line.time, line.time));
        self.span = Some((first.min(line.time), last.max(line.time)));
        if let Some(revision) = revision {
            self.is_last_under_another_policy = revision.stamp != self.in_force.stamp;
        }
    }

    pub(super) fn note_revision(&mut self, revision: Option<&PolicyRevision>) {
        self.under_another_policy += u64::from(revision.is_some_and(|it| it.stamp != self.in_force.stamp));
        self.with_other_audiences +=
            u64::from(revision.is_some_and(|it| it.audiences_stamp != self.in_force.audiences_stamp));
    }

    pub(super) fn note_decisions(&mut self, line: &Interaction, query: &Query, bids: [&Bids; 3], has_assumed: bool) {
        let [logged, in_force, candidate] = bids;
        self.replayed += 1;
        self.with_assumed_facts += u64::from(has_assumed);
        self.as_logged += u64::from(logged == in_force);
        let device_md5 = query.ids.cap_key().map(|key| key.digest());
        for (changes, old) in [(&mut self.against_policy, in_force), (&mut self.against_log, logged)] {
            for &name in BTreeSet::from_iter(old.keys().chain(candidate.keys())) {
                let before = old.get(name).copied();
                let after = candidate.get(name).copied();
                let Some(cases) = changes.0.entry(name.into()).or_default().count(before, after) else { continue };
                let is_new = || cases.examples.iter().all(|example| example.device_md5 != device_md5);
                if cases.examples.len() < self.most_examples && is_new() {
                    let request_id = line.request_id.clone();
                    let channel = line.channel.clone();
                    cases.examples.push(Example { request_id, channel, device_md5, before, after });
                }
            }
        }
    }
}

impl Change {
    /// Counts one request. If its bid changed, returns the cases (gained, lost or repriced) that it was counted in.
    fn count(&mut self, before: Option<Price>, after: Option<Price>) -> Option<&mut Cases> {
        self.before += u64::from(before.is_some());
        self.after += u64::from(after.is_some());
        let cases = match (before, after) {
            _ if before == after => return None,
            (None, _) => &mut self.gained,
            (_, None) => &mut self.lost,
            _ => &mut self.repriced,
        };
        cases.count += 1;
        Some(cases)
    }

    pub fn cases(&self) -> [(&'static str, &Cases); 3] {
        [("gained", &self.gained), ("lost", &self.lost), ("repriced", &self.repriced)]
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.values().flat_map(Change::cases).all(|(_, cases)| cases.count == 0)
    }
}
