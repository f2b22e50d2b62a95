//! Reads and checks `tenants/NAME.toml`.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::RangeInclusive,
    path::Path,
};

use serde::Deserialize;
use toml::{Spanned, Value};

use super::{
    Cap, Channel, Condition, Counted, Expiry, Fallback, IdForm, MediaId, Period, Policy, Price, Problems, Scope,
    Settings, Strategy, policy::Registration, source::Source,
};
use crate::{
    audience::{Expression, check_audience_name, index::Index},
    device::Os,
    limits,
    text::{self, quoted},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    enabled: Option<bool>,
    /// Not a list of texts, since serde would quote a value of another type.
    track_keys: Option<Spanned<Value>>,
    max_cpa_fen: Option<u32>,
    max_cpc_fen: Option<u32>,
    #[serde(default)]
    live: BTreeMap<Spanned<String>, LiveFile>,
    #[serde(default)]
    caps: BTreeMap<Spanned<String>, CapFile>,
    #[serde(default)]
    strategies: BTreeMap<Spanned<String>, StrategyFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [live.NAME] table")]
struct LiveFile {
    expires: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [caps.NAME] table")]
struct CapFile {
    count: Spanned<Counted>,
    limit: Spanned<u32>,
    per: Period,
    #[serde(default)]
    scope: Scope,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [strategies.NAME] table")]
struct StrategyFile {
    enabled: Option<bool>,
    ids: BTreeMap<Spanned<String>, Spanned<Value>>,
    audience: Option<Spanned<String>>,
    os: Option<Spanned<Vec<Os>>>,
    #[serde(default)]
    caps: Vec<Spanned<String>>,
    #[serde(default)]
    fallback: Fallback,
    anonymous: Option<Spanned<bool>>,
    #[serde(default)]
    bid: PriceFile,
    #[serde(default)]
    tiers: Vec<TierFile>,
    second_stage_cpc_fen: Option<Spanned<u32>>,
    #[serde(default)]
    add_to: AddToFile,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { click = [\"clicked\"] }")]
struct AddToFile {
    #[serde(default)]
    impression: Vec<Spanned<String>>,
    #[serde(default)]
    click: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[strategies.NAME.tiers]] table")]
struct TierFile {
    audience: Spanned<String>,
    bid: PriceFile,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { weight = 1.2 }")]
struct PriceFile {
    weight: Option<Spanned<f64>>,
    cpa_fen: Option<Spanned<u32>>,
    cpc_fen: Option<Spanned<u32>>,
    cpc_factor: Option<Spanned<f64>>,
}

impl Policy {
    /// `remote_names` may have to ask Redis, so it is called only for an audience that is neither imported nor live.
    pub fn load(
        tenant: &str,
        path: &Path,
        settings: &Settings,
        index: &Index,
        remote_names: &dyn Fn() -> Vec<String>,
    ) -> Result<Self, Problems> {
        let source = Source::read(path)?;
        let file: PolicyFile = source.parse()?;
        // Each cap is compared with every mention of one, so this cannot wait to be listed with the other errors.
        if let Some(name) = file.caps.keys().nth(limits::CAPS_PER_TENANT) {
            let message = format!("a tenant may have at most {} caps", limits::CAPS_PER_TENANT);
            return Err(source.problem(name, message).into());
        }
        let (owners, remote, all_remote) = Default::default();
        let mut checker =
            Checker { source, file: &file, tenant, settings, index, remote_names, all_remote, owners, remote };
        Ok(Self {
            tenant: tenant.into(),
            file: path.into(),
            track_keys: file.track_keys.as_ref().and_then(|keys| checker.track_keys(keys)).unwrap_or_default(),
            live: file.live.iter().filter_map(|(name, live)| checker.live(name, live)).collect(),
            caps: file.caps.iter().map(|(name, cap)| checker.cap(name, cap)).collect(),
            strategies: file.strategies.iter().map(|(name, strategy)| checker.strategy(name, strategy)).collect(),
            remote: checker.remote,
            warnings: checker.source.finish()?,
        })
    }
}

struct Checker<'a> {
    source: Source,
    file: &'a PolicyFile,
    tenant: &'a str,
    settings: &'a Settings,
    index: &'a Index,
    remote_names: &'a dyn Fn() -> Vec<String>,
    all_remote: OnceCell<BTreeSet<String>>,
    remote: BTreeSet<String>,
    /// The strategy that has each media id, and the line where it says so.
    owners: HashMap<(usize, MediaId), (String, usize)>,
}

impl<'a> Checker<'a> {
    fn track_keys(&mut self, written: &Spanned<Value>) -> Option<Vec<String>> {
        let is_usable = |key: &&str| text::check_label("", key).is_ok() && text::is_present(key);
        let key = |key: &Value| key.as_str().filter(is_usable).map(String::from);
        let keys = written.get_ref().as_array().and_then(|keys| keys.iter().map(key).collect());
        // It must not quote a key, since messages go to the log.
        let fault = format!(
            "track_keys must be a list of texts in quotes, each of 1 to {} bytes and like no macro or missing value",
            limits::LABEL_BYTES
        );
        self.source.accept(written, keys.ok_or(fault))
    }

    fn require_tracking<T>(&mut self, written: &Spanned<T>) {
        if self.file.track_keys.as_ref().is_none_or(|keys| keys.get_ref().as_array().is_some_and(Vec::is_empty)) {
            self.source.error(written, "this needs tracking; set `track_keys` at the top, and see `rta-edge links`");
        }
    }

    fn live_names(&mut self, names: &[Spanned<String>]) -> Vec<String> {
        for name in names {
            self.require_tracking(name);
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

    fn cap(&mut self, name: &Spanned<String>, cap: &CapFile) -> Cap {
        self.source.accept(name, text::check_label("a cap's name", name.get_ref()));
        if *cap.limit.get_ref() == 0 {
            self.source.error(&cap.limit, "limit must be at least 1; to stop a strategy, set `enabled = false` on it");
        }
        if !self.file.strategies.values().any(|strategy| strategy.caps.contains(name)) {
            self.source.warn(name, format!("no strategy names cap {}, so it limits nothing", quoted(name.get_ref())));
        }
        let counted = *cap.count.get_ref();
        if counted != Counted::Bid {
            self.require_tracking(&cap.count);
        }
        Cap { name: name.get_ref().clone(), counted, limit: *cap.limit.get_ref(), per: cap.per, scope: cap.scope }
    }

    fn strategy(&mut self, name: &Spanned<String>, file: &StrategyFile) -> Strategy {
        self.source.accept(name, text::check_label("a strategy's name", name.get_ref()));
        if file.ids.is_empty() {
            self.source.error(name, "ids is empty; give the strategy's id on a channel, as in { tencent = \"abc\" }");
        }
        let ids: Vec<_> = file.ids.iter().filter_map(|(channel, id)| self.registration(name, channel, id)).collect();
        let channels: Vec<&'a Channel> = ids.iter().map(|id| &self.settings.channels[id.channel]).collect();

        let anonymous = file.anonymous.as_ref().filter(|anonymous| *anonymous.get_ref());
        if let Some(written) = anonymous.filter(|_| !file.caps.is_empty()) {
            self.source.error(written, "a request with no id cannot be counted; remove `anonymous` or `caps`");
        }
        if let Some(written) = file.os.as_ref().filter(|os| os.get_ref().is_empty()) {
            self.source.error(written, "os is empty, so nothing would match; leave it out to match every system");
        }
        let mut caps: Vec<usize> = file.caps.iter().filter_map(|cap| self.named_cap(cap, &channels)).collect();
        caps.sort_unstable();
        caps.dedup();
        let tier = |checker: &mut Self, tier: &TierFile| {
            let price = checker.price(&tier.bid, &channels);
            Some((checker.condition(&tier.audience)?, price))
        };
        Strategy {
            name: name.get_ref().clone(),
            enabled: self.file.enabled.unwrap_or(true) && file.enabled.unwrap_or(true),
            audience: file.audience.as_ref().and_then(|written| self.condition(written)),
            os: file.os.clone().map(Spanned::into_inner),
            caps,
            fallback: file.fallback,
            anonymous: anonymous.is_some(),
            price: self.price(&file.bid, &channels),
            tiers: file.tiers.iter().filter_map(|written| tier(self, written)).collect(),
            second_stage_cpc_fen: self.cpc("second_stage_cpc_fen", &file.second_stage_cpc_fen, &channels),
            add_to: [&file.add_to.impression, &file.add_to.click].map(|names| self.live_names(names)),
            ids,
        }
    }

    fn registration(
        &mut self,
        strategy: &Spanned<String>,
        channel_name: &Spanned<String>,
        written: &Spanned<Value>,
    ) -> Option<Registration> {
        if self.source.has_enough_errors() {
            return None;
        }
        let channel = self.source.accept(channel_name, self.settings.channel(channel_name.get_ref()))?;
        let terms = self.settings.channels[channel].terms;
        let id = match (terms.id_form, written.get_ref()) {
            (IdForm::Text, Value::String(id)) => text::check_label("the id", id).map(|()| MediaId::Text(id.clone())),
            (IdForm::Text, Value::Integer(id)) => Ok(MediaId::Text(id.to_string())),
            (IdForm::Text, _) => Err(format!("{} knows a strategy by a text in quotes", terms.protocol)),
            (IdForm::Number, id) => (id.as_integer().or_else(|| id.as_str()?.parse().ok()).map(MediaId::Number))
                .ok_or_else(|| format!("{} knows a strategy by a whole number", terms.protocol)),
        };
        let id = self.source.accept(written, id)?;
        let line = self.source.line(&written.span());
        if let Some((other, other_line)) = self.owners.insert((channel, id.clone()), (strategy.get_ref().clone(), line))
        {
            let (id, channel, other) = (quoted(&id.to_string()), quoted(channel_name.get_ref()), quoted(&other));
            let message = format!("id {id} is used twice on channel {channel}: also by strategy {other}");
            self.source.error(written, format!("{message} on line {other_line}; give each strategy its own id"));
        }
        Some(Registration { channel, id, line })
    }

    fn named_cap(&mut self, name: &Spanned<String>, channels: &[&Channel]) -> Option<usize> {
        if self.source.has_enough_errors() {
            return None;
        }
        let caps = &self.file.caps;
        let found = caps
            .iter()
            .enumerate()
            .find(|(_, (known, _))| *known == name)
            .ok_or_else(|| text::unknown("cap", name.get_ref(), caps.keys().map(|known| known.get_ref().as_str())));
        let (place, (_, cap)) = self.source.accept(name, found)?;
        // One cached answer may bring any number of impressions, so a cap on those can act at the second request.
        let requests = if *cap.count.get_ref() == Counted::Bid { *cap.limit.get_ref() } else { 1 };
        for channel in channels {
            if channel.min_cache_time.saturating_mul(requests) >= cap.per.usual_length() {
                let (time, per) = (humantime::format_duration(channel.min_cache_time), cap.per.name());
                let (name_text, channel, limit) = (quoted(name.get_ref()), &channel.name, cap.limit.get_ref());
                let message = format!(
                    "channel `{channel}` caches every answer for {time}, so it does not ask often enough for cap \
                     {name_text} ({limit} per {per}) to act there; use a longer window{}",
                    if requests > 1 { " or a lower limit" } else { "" }
                );
                self.source.warn(name, message);
            }
        }
        Some(place)
    }

    fn condition(&mut self, written: &Spanned<String>) -> Option<Condition> {
        if self.source.has_enough_errors() {
            return None;
        }
        let parsed = Expression::parse(written.get_ref()).map_err(|error| format!("in audience: {error}"));
        let expression = self.source.accept(written, parsed)?;
        let (imported, live) = (self.index.audiences(), || self.file.live.keys().map(Spanned::get_ref));
        let mut others = expression.audiences();
        others.retain(|&name| !imported.contains_key(name) && !self.file.live.contains_key(name.as_str()));
        let remote = || self.all_remote.get_or_init(|| (self.remote_names)().into_iter().collect());
        self.remote.extend(others.extract_if(.., |name| remote().contains(*name)).cloned());
        // Each suggestion compares a name with all others, and a few errors are enough to go on with.
        for name in others.into_iter().take(5) {
            let suggestion = text::suggestion(name, imported.keys().chain(live()).chain(remote()).map(String::as_str));
            let import = format!("rta-edge audience import --tenant {} {name} FILE", self.tenant);
            self.source.error(written, format!("unknown audience `{name}`; {suggestion} (to add it: {import})"));
        }
        Some(Condition { written: written.get_ref().clone(), expression })
    }

    fn price(&mut self, file: &PriceFile, channels: &[&Channel]) -> Price {
        if let Some(factor) = &file.cpc_factor {
            self.warn_where_unsent("cpc_factor", factor, channels);
        }
        Price {
            weight: self.factor("weight", &file.weight, channels, |channel| channel.terms.weights.as_ref()),
            cpc_factor: self.factor("cpc_factor", &file.cpc_factor, channels, |channel| {
                channel.terms.prices.as_ref().map(|prices| &prices.cpc_factors)
            }),
            cpa_fen: self.fen("cpa_fen", &file.cpa_fen, ("max_cpa_fen", self.file.max_cpa_fen), channels),
            cpc_fen: self.cpc("cpc_fen", &file.cpc_fen, channels),
        }
    }

    fn factor(
        &mut self,
        key: &str,
        written: &Option<Spanned<f64>>,
        channels: &[&Channel],
        range: impl Fn(&Channel) -> Option<&'static RangeInclusive<f64>>,
    ) -> Option<f64> {
        let written = written.as_ref()?;
        let value = *written.get_ref();
        let ignoring = channels.iter().find_map(|c| Some((c, range(c).filter(|range| !range.contains(&value))?)));
        if let Some((channel, range)) = ignoring {
            let (protocol, least, most) = (channel.terms.protocol, range.start(), range.end());
            self.source.error(written, format!("{protocol} would ignore {key} {value}; use {least} to {most}"));
        } else if !(value.is_finite() && value > 0.0) {
            self.source.error(written, format!("{key} must be a number above 0"));
        }
        Some(value)
    }

    fn cpc(&mut self, key: &str, written: &Option<Spanned<u32>>, channels: &[&Channel]) -> Option<u32> {
        let value = self.fen(key, written, ("max_cpc_fen", self.file.max_cpc_fen), channels)?;
        for terms in channels.iter().map(|channel| channel.terms) {
            if let Some(least) = terms.prices.as_ref().map(|prices| prices.min_cpc_fen).filter(|&least| value < least) {
                let message = format!("{} would ignore {key} {value}; use at least {least}", terms.protocol);
                self.source.error(written.as_ref()?, message);
            }
        }
        Some(value)
    }

    fn fen(
        &mut self,
        key: &str,
        written: &Option<Spanned<u32>>,
        (most_key, most): (&str, Option<u32>),
        channels: &[&Channel],
    ) -> Option<u32> {
        let written = written.as_ref()?;
        let value = *written.get_ref();
        if value == 0 {
            self.source.error(written, format!("{key} is 0; leave it out to use the price set at the medium"));
            return None;
        }
        if let Some(most) = most.filter(|&most| value > most) {
            self.source.error(written, format!("{key} {value} is above {most_key} {most}; prices are in fen"));
        }
        self.warn_where_unsent(key, written, channels);
        Some(value)
    }

    fn warn_where_unsent<T>(&mut self, key: &str, written: &Spanned<T>, channels: &[&Channel]) {
        for channel in channels.iter().filter(|channel| channel.terms.prices.is_none()) {
            let (name, protocol) = (&channel.name, channel.terms.protocol);
            self.source.warn(written, format!("{key} does not reach channel `{name}`: {protocol} takes only a weight"));
        }
    }
}
