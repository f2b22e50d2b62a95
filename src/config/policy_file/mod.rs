//! Reads and checks `tenants/NAME.toml`.

mod caps;
mod delivery;
mod experiments;
mod media_ids;
mod partners;
mod price;
mod ranking;
mod strategy;
mod weights;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

pub use delivery::{Goal, Pace, Shares};
pub use experiments::{Arm, Enrollment, Experiment, Split};
pub use partners::Partner;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{
    Condition, Document, Expiry, MediaId, Model, Policy, Problems, Proposal, Quotas, Regions, Settings, source::Source,
};
use crate::{
    audience::{Expression, check_audience_name, index::Index},
    limits, text,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    enabled: Option<bool>,
    /// Not a list of texts, since serde would quote a value of another type.
    track_keys: Option<Spanned<Value>>,
    max_cpa_fen: Option<u32>,
    max_cpc_fen: Option<u32>,
    max_strategies_per_reply: Option<Spanned<u32>>,
    model: Option<Spanned<String>>,
    shares: Option<Spanned<delivery::SharesFile>>,
    #[serde(default)]
    experiments: BTreeMap<Spanned<String>, experiments::ExperimentFile>,
    #[serde(default)]
    partners: BTreeMap<Spanned<String>, partners::PartnerFile>,
    #[serde(default)]
    live: BTreeMap<Spanned<String>, LiveFile>,
    #[serde(default)]
    caps: BTreeMap<Spanned<String>, caps::CapFile>,
    #[serde(default)]
    strategies: BTreeMap<Spanned<String>, strategy::StrategyFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [live.NAME] table")]
struct LiveFile {
    expires: Spanned<String>,
}

impl Policy {
    /// `remote_names` may have to ask Redis, so it is called only for an audience that is neither imported nor live.
    pub fn load(
        tenant: &str,
        proposal: &Proposal,
        settings: &Settings,
        index: &Index,
        regions: &Regions,
        remote_names: &dyn Fn() -> Vec<String>,
    ) -> Result<Self, Problems> {
        let source = proposal.source()?;
        let file: PolicyFile = source.parse()?;
        // Each is compared with every mention of one, so this cannot wait to be listed with the other errors.
        let categories = file.shares.iter().flat_map(|shares| shares.get_ref().targets.keys());
        for (what, most, names) in [
            ("caps", limits::CAPS_PER_TENANT, Vec::from_iter(file.caps.keys())),
            ("categories", limits::CATEGORIES_PER_TENANT, categories.collect()),
            ("experiments", limits::EXPERIMENTS_PER_TENANT, file.experiments.keys().collect()),
            ("partners", limits::PARTNERS_PER_TENANT, file.partners.keys().collect()),
        ] {
            if let Some(name) = names.get(most) {
                return Err(source.problem(name, format!("a tenant may have at most {most} {what}")).into());
            }
        }
        let (owners, remote, all_remote, models, model_texts) = Default::default();
        let mut checker = Checker {
            source,
            file: &file,
            tenant,
            settings,
            index,
            regions,
            remote_names,
            all_remote,
            owners,
            remote,
            models,
            model_texts,
            proposal,
        };
        let strategies = Vec::from_iter(file.strategies.iter().map(|(name, it)| checker.strategy(name, it)));
        let policy = Self {
            tenant: tenant.into(),
            file: proposal.path.clone(),
            version: proposal.version,
            quotas: Quotas::default(),
            track_keys: file.track_keys.as_ref().and_then(|keys| checker.keys("track_keys", keys)).unwrap_or_default(),
            live: file.live.iter().filter_map(|(name, live)| checker.live(name, live)).collect(),
            caps: file.caps.iter().map(|(name, cap)| checker.cap(name, cap)).collect(),
            reply_slots: checker.reply_slots(&strategies),
            shares: file.shares.as_ref().map(|shares| checker.shares(shares)),
            experiments: file.experiments.iter().map(|(name, it)| checker.experiment(name, it)).collect(),
            partners: file.partners.iter().filter_map(|(name, it)| checker.partner(name, it)).collect(),
            strategies,
            ..Self::default()
        };
        for ((name, written), strategy) in file.strategies.iter().zip(&policy.strategies) {
            checker.check_weights(name, written, strategy, &policy);
        }
        // These come last, so that a file with many of them does not push other warnings off the list.
        for (name, written) in &file.strategies {
            checker.warn_of_missing_audience(name, written);
        }
        Ok(Self {
            document: Document { text: checker.source.text.clone(), models: checker.model_texts }.into(),
            remote: checker.remote,
            warnings: checker.source.finish()?,
            ..policy
        })
    }
}

struct Checker<'a> {
    source: Source,
    file: &'a PolicyFile,
    tenant: &'a str,
    settings: &'a Settings,
    index: &'a Index,
    regions: &'a Regions,
    remote_names: &'a dyn Fn() -> Vec<String>,
    all_remote: OnceCell<BTreeSet<String>>,
    remote: BTreeSet<String>,
    /// The strategy that has each media id, and the line where it says so.
    owners: HashMap<(usize, MediaId), (String, usize)>,
    /// By file name. `None` if it was refused.
    models: HashMap<String, Option<Arc<Model>>>,
    model_texts: BTreeMap<String, String>,
    proposal: &'a Proposal,
}

impl Checker<'_> {
    fn keys(&mut self, setting: &str, written: &Spanned<Value>) -> Option<Vec<String>> {
        let is_usable = |key: &&str| text::check_label("", key).is_ok() && text::is_present(key);
        let key = |key: &Value| key.as_str().filter(is_usable).map(String::from);
        let keys = written.get_ref().as_array().and_then(|keys| keys.iter().map(key).collect());
        // It must not quote a key, since messages go to the log.
        let fault = format!(
            "{setting} must be a list of texts in quotes, each of 1 to {} bytes and like no macro or missing value",
            limits::LABEL_BYTES
        );
        self.source.accept(written, keys.ok_or(fault))
    }

    fn require_tracking<T>(&mut self, written: &Spanned<T>) {
        if self.file.track_keys.as_ref().is_none_or(|keys| keys.get_ref().as_array().is_some_and(Vec::is_empty)) {
            self.source.error(written, "this needs tracking; set `track_keys` at the top, and see `rta-edge links`");
        }
    }

    fn refuse_empty<T>(&mut self, key: &str, list: &Option<Spanned<Vec<T>>>) {
        if let Some(written) = list.as_ref().filter(|list| list.get_ref().is_empty()) {
            self.source.error(written, format!("{key} is empty, so nothing would match; leave it out to match all"));
        }
    }

    /// The place of a name among those that the file declares.
    fn place_of<'n>(
        &mut self,
        what: &str,
        name: &Spanned<String>,
        known: impl Iterator<Item = &'n Spanned<String>> + Clone,
    ) -> Option<usize> {
        let place = known.clone().position(|known| known == name);
        if place.is_none() && !self.source.has_enough_errors() {
            self.source.error(name, text::unknown(what, name.get_ref(), known.map(|known| known.get_ref().as_str())));
        }
        place
    }

    fn live_names(&mut self, names: &[Spanned<String>]) -> Vec<String> {
        for name in names {
            if !self.source.has_enough_errors() && !self.file.live.contains_key(name) {
                let known = self.file.live.keys().map(|known| known.get_ref().as_str());
                let unknown = text::unknown("live audience", name.get_ref(), known);
                self.source.error(name, format!("{unknown} (declare one under [live.NAME])"));
            }
        }
        BTreeSet::from_iter(names.iter().map(|name| name.get_ref().clone())).into_iter().collect()
    }

    fn live(&mut self, name: &Spanned<String>, file: &LiveFile) -> Option<(String, Expiry)> {
        self.source.accept(name, check_audience_name(name.get_ref()))?;
        if self.index.audiences().contains_key(name.get_ref()) {
            let message = format!("`{name}` is also an imported audience; rename this one, or delete that one");
            self.source.error(name, message);
        }
        let expiry = match (file.expires.get_ref().as_str(), humantime::parse_duration(file.expires.get_ref())) {
            ("midnight", _) => Ok(Expiry::Midnight),
            (_, Ok(time)) if !time.is_zero() && time <= limits::LIVE_TIME => Ok(Expiry::After(time)),
            _ => Err(format!(
                "expires must be \"midnight\", or a duration such as \"30m\" or \"7d\" of at most {} days",
                limits::LIVE_TIME.as_secs() / 86_400
            )),
        };
        Some((name.get_ref().clone(), self.source.accept(&file.expires, expiry)?))
    }

    fn condition(&mut self, written: &Spanned<String>) -> Option<Condition> {
        if self.source.has_enough_errors() {
            return None;
        }
        let parsed = Expression::parse(written.get_ref()).map_err(|error| format!("in audience: {error}"));
        let expression = self.source.accept(written, parsed)?;
        for message in self.unknown_audiences(expression.audiences()) {
            self.source.error(written, message);
        }
        Some(Condition { written: written.get_ref().clone(), expression })
    }

    /// Notes those that are remote, and returns a message for each of the first few that do not exist.
    fn unknown_audiences(&mut self, mut names: Vec<&String>) -> Vec<String> {
        let (imported, live) = (self.index.audiences(), || self.file.live.keys().map(Spanned::get_ref));
        names.retain(|&name| !imported.contains_key(name) && !self.file.live.contains_key(name.as_str()));
        let remote = || self.all_remote.get_or_init(|| (self.remote_names)().into_iter().collect());
        self.remote.extend(names.extract_if(.., |name| remote().contains(*name)).cloned());
        let message = |name: &String| {
            let suggestion = text::suggestion(name, imported.keys().chain(live()).chain(remote()).map(String::as_str));
            let import = format!("rta-edge audience import --tenant {} {name} FILE", self.tenant);
            format!("unknown audience `{name}`; {suggestion} (to add it: {import})")
        };
        // Each suggestion compares a name with all others, and a few errors are enough to go on with.
        names.into_iter().take(5).map(message).collect()
    }
}
