//! The ids by which the media know a strategy: each medium's rules for them, and the warning for a new one.
//!
//! Nothing here can ask a medium which ids it has registered. An id that breaks the medium's rules is sure to be
//! unknown there, and one that has not been used before may be.

use std::collections::HashSet;

use toml::{Spanned, Table, Value};

use super::Checker;
use crate::{
    config::{Channel, Document, IdForm, MediaId, MediumRules, Policy, Problem, Registration},
    text::{self, quoted},
};

impl Checker<'_> {
    /// Checks a strategy's id on one channel, both against the medium's rules and against the tenant's other ids.
    pub(super) fn registration(
        &mut self,
        strategy: &Spanned<String>,
        channel_name: &Spanned<String>,
        configured: &Spanned<Value>,
    ) -> Option<Registration> {
        if self.source.has_enough_errors() {
            return None;
        }
        let channel = self.source.accept(channel_name, Channel::position(self.channels, channel_name.get_ref()))?;
        let rules = &*self.channels[channel].rules;
        let form = if matches!(rules.id_form, IdForm::Number { .. }) { "a whole number" } else { "a text in quotes" };
        let id = read_id(rules, configured.get_ref());
        let id = self.source.accept(configured, id.ok_or(format!("{} knows a strategy by {form}", rules.name)))?;
        if let MediaId::Text(id) = &id {
            self.source.accept(configured, text::check_label("the id", id))?;
        }
        if let (IdForm::Number { most }, MediaId::Number(id)) = (rules.id_form, &id)
            && *id > most
        {
            self.source.error(configured, format!("{} has no room for an id above {most}", rules.name));
        }
        if let Some(rule) = broken_rule(rules.id_form, &id) {
            let protocol = rules.name;
            let effect = if rules.runs_every_ad_on_unknown_id() {
                format!("On a bid that names only unregistered ids, {protocol} runs every ad of the account")
            } else {
                "It will never ask about this strategy".into()
            };
            let id = quoted(&id.to_string());
            self.source.warn(configured, format!("{protocol} cannot register id {id}: an id is {rule}. {effect}"));
        }
        let line = self.source.line(&configured.span());
        if let Some((other, other_line)) = self.owners.insert((channel, id.clone()), (strategy.get_ref().clone(), line))
        {
            let id = quoted(&id.to_string());
            let channel = quoted(channel_name.get_ref());
            let other = quoted(&other);
            let message = format!("id {id} is used twice on channel {channel}: also by strategy {other}");
            self.source.error(configured, format!("{message} on line {other_line}; give each strategy its own id"));
        }
        Some(Registration { channel, id, line })
    }
}

fn read_id(rules: &MediumRules, configured: &Value) -> Option<MediaId> {
    match (rules.id_form, configured) {
        (IdForm::Number { .. }, Value::Integer(id)) => Some(MediaId::Number(*id)),
        (IdForm::Number { .. }, Value::String(id)) => id.parse().ok().map(MediaId::Number),
        (_, Value::Integer(id)) => Some(MediaId::Text(id.to_string())),
        (_, Value::String(id)) => Some(MediaId::Text(id.clone())),
        _ => None,
    }
}

/// Returns the medium's rule for ids, in words, if this id breaks it.
fn broken_rule(form: IdForm, id: &MediaId) -> Option<String> {
    match (form, id) {
        (IdForm::Number { .. }, MediaId::Number(..=0)) => Some("a whole number above 0".into()),
        (IdForm::Ascii { max_chars, punctuation, .. }, MediaId::Text(id)) => {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
            let marks = String::from_iter(punctuation.chars().flat_map(|mark| [' ', mark]));
            (id.len() > max_chars || !id.chars().all(is_allowed))
                .then(|| format!("at most {max_chars} characters from `A-Z a-z 0-9{marks}`"))
        }
        _ => None,
    }
}

impl Policy {
    /// Returns a warning for each channel on which this policy has new ids, if an unregistered id runs every ad there.
    ///
    /// An id is new if `previous` lacks it, or if its strategy was disabled there and is now enabled.
    pub fn new_id_warnings(&self, previous: Option<&Document>, channels: &[Channel]) -> Vec<Problem> {
        // The previous policy is read as plain TOML, because it may name audiences that no longer exist.
        let previous: Table = previous.and_then(|document| document.text.parse().ok()).unwrap_or_default();
        let mut warnings = Vec::new();
        for (index, channel) in channels.iter().enumerate() {
            if !channel.rules.runs_every_ad_on_unknown_id() {
                continue;
            }
            let old_ids = configured_ids(&previous, &channel.name, &channel.rules);
            let mut new_ids = Vec::new();
            for strategy in &self.strategies {
                for Registration { id, .. } in strategy.ids.iter().filter(|id| id.channel == index) {
                    let was_enabled = old_ids.contains(&(id.clone(), true));
                    let stays_disabled = !strategy.enabled && old_ids.contains(&(id.clone(), false));
                    if !was_enabled && !stays_disabled {
                        new_ids.push(quoted(&id.to_string()));
                    }
                }
            }
            if !new_ids.is_empty() {
                let message = format!(
                    "new strategy ids on channel `{}`: {}. On a bid that names only unregistered ids, {} runs every ad \
                     of the account. Check that each is registered there, letter for letter, and was bound to its ads \
                     at least an hour ago",
                    channel.name,
                    new_ids.join(", "),
                    channel.rules.name
                );
                warnings.push(Problem::of_file(&self.file, message));
            }
        }
        warnings
    }
}

/// Returns each id that a policy has on the channel, with whether its strategy is enabled.
fn configured_ids(policy: &Table, channel: &str, rules: &MediumRules) -> HashSet<(MediaId, bool)> {
    let is_enabled = |table: &Table| table.get("enabled").and_then(Value::as_bool).unwrap_or(true);
    let strategies = policy.get("strategies").and_then(Value::as_table).into_iter().flat_map(Table::values);
    let id = |strategy: &Table| {
        let id = read_id(rules, strategy.get("ids")?.get(channel)?)?;
        Some((id, is_enabled(policy) && is_enabled(strategy)))
    };
    strategies.filter_map(Value::as_table).filter_map(id).collect()
}
