//! Checks the settings that limit a strategy's bids on one device or person: caps, and the repeat gap.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::Checker;
use crate::{
    config::{By, Cap, Channel, Counted, Per, Period, Scope},
    limits,
    text::{self, quoted},
};

/// A `[caps.NAME]` table before it is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [caps.NAME] table")]
pub struct CapFile {
    count: Spanned<Counted>,
    limit: Spanned<u32>,
    per: Spanned<String>,
    by: Option<Spanned<By>>,
    #[serde(default)]
    scope: Scope,
}

impl CapFile {
    /// Returns the calendar period or the rolling window, or else a message.
    fn per(&self) -> Result<Per, String> {
        let text = self.per.get_ref();
        if let Some(period) = Period::ALL.into_iter().find(|period| period.name() == text) {
            return Ok(Per::Calendar(period));
        }
        match humantime::parse_duration(text) {
            // `M` is months to the parser, and may be minutes to the user.
            Ok(_) if text.ends_with('M') => Err("write minutes as `m`, and a longer time in days, like \"30d\"".into()),
            Ok(length) if length.subsec_nanos() == 0 && !length.is_zero() && length <= limits::ROLLING_TIME => {
                Ok(Per::Rolling(length))
            }
            Ok(_) => Err(format!(
                "a rolling window must be whole seconds, up to {} days",
                limits::ROLLING_TIME.as_secs() / 86_400
            )),
            Err(_) => Err(format!(
                "{} (or a rolling window, like \"72h\")",
                text::unknown("value", text, Period::ALL.map(Period::name))
            )),
        }
    }
}

impl Checker<'_> {
    pub(super) fn cap(&mut self, name: &Spanned<String>, cap: &CapFile) -> Cap {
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
        let limit = *cap.limit.get_ref();
        let per = self.source.accept(&cap.per, cap.per()).unwrap_or(Per::Calendar(Period::Day));
        if matches!(per, Per::Rolling(_)) && limit > limits::ROLLING_LIMIT {
            let most = limits::ROLLING_LIMIT;
            self.source.error(
                &cap.limit,
                format!("a rolling window takes a limit of at most {most}; count per hour, day or week"),
            );
        }
        Cap { name: name.get_ref().clone(), counted, limit, per, scope: cap.scope, by: self.by(&cap.by) }
    }

    /// Checks the `by` of a cap or an experiment.
    pub(super) fn by(&mut self, configured: &Option<Spanned<By>>) -> By {
        let Some(configured) = configured else { return By::Device };
        if *configured.get_ref() == By::Person && self.index.people().is_none() {
            self.source.warn(configured, "the tenant has imported no people yet, so each device counts as a person");
        }
        *configured.get_ref()
    }

    /// Returns the index of a cap that a strategy names. Warns of each channel that caches answers for too long for the
    /// cap to act.
    pub(super) fn named_cap(&mut self, name: &Spanned<String>, channels: &[&Channel]) -> Option<usize> {
        let index = self.index_of("cap", name, self.file.caps.keys())?;
        let cap = &self.file.caps[name];
        // One cached answer may bring any number of impressions, so a cap on those can act at the second request.
        let requests = if *cap.count.get_ref() == Counted::Bid { *cap.limit.get_ref() } else { 1 };
        let Ok(per) = cap.per() else { return Some(index) };
        for channel in channels {
            if channel.min_cache_time.saturating_mul(requests) >= per.usual_length() {
                let time = humantime::format_duration(channel.min_cache_time);
                let name_text = quoted(name.get_ref());
                let channel = &channel.name;
                let limit = cap.limit.get_ref();
                let message = format!(
                    "channel `{channel}` caches every answer for {time}, so it does not ask often enough for cap \
                     {name_text} ({limit} per {per}) to act there; use a longer window{}",
                    if requests > 1 { " or a lower limit" } else { "" }
                );
                self.source.warn(name, message);
            }
        }
        Some(index)
    }

    pub(super) fn repeat_gap(
        &mut self,
        configured: &Option<Spanned<String>>,
        channels: &[&Channel],
    ) -> Option<Duration> {
        let gap = self.source.duration(configured, Duration::from_millis(1), limits::REPEAT_GAP)?;
        for channel in channels.iter().filter(|channel| channel.min_cache_time > gap) {
            let name = &channel.name;
            let time = humantime::format_duration(channel.min_cache_time);
            let message = format!(
                "channel `{name}` caches every answer for {time}, so it never asks again within this repeat_gap; \
                 remove it, or make a strategy of its own for that channel"
            );
            self.source.error(configured.as_ref()?, message);
        }
        Some(gap)
    }
}
