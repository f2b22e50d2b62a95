//! Checks the `$values` in a contract's reply, and notes which are used. That decides what the medium can be sent.

use prost_reflect::Kind;

use super::{
    fields::{FieldId, Fields, bit},
    item::{Fault, Item},
    proto::{self, Scalar},
    request::RequestMap,
    template::{Over, ValueRule, Variable, WrittenAs},
};
use crate::{
    config::PriceField,
    limits,
    text::{self, quoted},
};

/// The keys of a table that gives a `$value` with options.
pub const KEYS: [&str; 7] = ["value", "unit", "times", "as", "default", "separator", "sorted"];
const REQUEST_PREFIX: &str = "$request.";

const NAMES: [(&str, Variable); 13] = [
    ("$id", Variable::Id),
    ("$strategy", Variable::Strategy),
    ("$weight", Variable::Price(PriceField::Weight)),
    ("$cpa_fen", Variable::Price(PriceField::CpaFen)),
    ("$cpc_fen", Variable::Price(PriceField::CpcFen)),
    ("$cpc_factor", Variable::Price(PriceField::CpcFactor)),
    ("$rate", Variable::Rate),
    ("$tag", Variable::Tag),
    ("$cache_time", Variable::CacheTime),
    ("$now", Variable::Now),
    ("$product_library", Variable::ProductLibrary),
    ("$product", Variable::Product),
    ("$creative_tag", Variable::CreativeTag),
];

/// Returns true if a text in a reply is the name of a value, and not a constant. `$$` starts a constant with one `$`.
pub fn is_name(text: &str) -> bool {
    text.starts_with('$') && !text.starts_with("$$")
}

/// Returns the units in which a value may be sent, each with how many of it make one of ours.
fn units(variable: Variable) -> &'static [(&'static str, f64)] {
    match variable {
        Variable::Price(PriceField::CpaFen | PriceField::CpcFen) => {
            &[("yuan", 0.01), ("fen", 1.0), ("li", 10.0), ("microyuan", 1e4)]
        }
        Variable::Price(_) | Variable::Rate => &[("percent", 100.0), ("permille", 1e3), ("ppm", 1e6)],
        Variable::CacheTime => &[("ms", 1e3), ("s", 1.0), ("min", 1.0 / 60.0), ("h", 1.0 / 3600.0)],
        Variable::Now => &[("ms", 1.0), ("s", 1e-3)],
        _ => &[],
    }
}

/// What the reply's values need of the request.
#[derive(Default)]
pub struct Echoes {
    /// The fields that the reply repeats once.
    pub of_request: Vec<FieldId>,
    /// The fields beside each asked strategy that the reply repeats for that strategy.
    pub of_strategy: Vec<FieldId>,
    /// True if a list in the reply has the request's id, or one of `of_request`, in each of its items.
    pub are_in_a_list: bool,
}

/// One place in the reply that has a value.
pub(super) struct Use {
    pub variable: Variable,
    /// If the field is a protobuf integer, the largest value that it holds, in our unit.
    pub most: Option<f64>,
    /// If the field is a whole number, the least value that is not rounded down to nothing, in our unit.
    pub least: Option<f64>,
    /// If the field is a protobuf integer, or is an id as a number, the largest number that it holds.
    pub most_whole: Option<i128>,
}

pub(super) struct Values<'a> {
    pub request: &'a RequestMap,
    pub fields: &'a mut Fields,
    pub echoes: Echoes,
    pub uses: Vec<Use>,
}

impl Values<'_> {
    /// Returns the value that a name stands for. `within` is the innermost list around it.
    pub fn variable(&mut self, item: &Item, within: Option<Over>) -> Result<Variable, Fault> {
        let name = item.text()?;
        if let Some(path) = name.strip_prefix(REQUEST_PREFIX) {
            let field = self.fields.add_path(path);
            return field.and_then(|field| self.echo(field, within)).map_err(|message| item.fault(message));
        }
        match NAMES.iter().find(|(known, _)| *known == name) {
            Some(&(_, variable)) => {
                self.echoes.are_in_a_list |= variable == Variable::Id && within.is_some();
                Ok(variable)
            }
            None => {
                let others = ["$bids", "$products", "$creative_tags", "$request.PATH"];
                Err(item.fault(text::unknown("value", name, NAMES.iter().map(|&(known, _)| known).chain(others))))
            }
        }
    }

    fn echo(&mut self, field: FieldId, within: Option<Over>) -> Result<Variable, String> {
        let list = self.request.strategies.as_ref().and_then(|strategies| strategies.list);
        let list = list.filter(|&list| within.is_some() && self.fields[list].inside & bit(field) != 0);
        self.fields.check_single(field, list)?;
        self.echoes.are_in_a_list |= list.is_none() && within.is_some();
        let echoes = if list.is_some() { &mut self.echoes.of_strategy } else { &mut self.echoes.of_request };
        let position = echoes.iter().position(|&known| known == field).unwrap_or(echoes.len());
        if position == limits::CONTRACT_ECHOES {
            return Err(format!("a reply may repeat at most {} fields of the request", limits::CONTRACT_ECHOES));
        }
        echoes.extend((position == echoes.len()).then_some(field));
        Ok(if list.is_some() { Variable::StrategyEcho(position) } else { Variable::Echo(position) })
    }

    /// Reads a value's options, and checks that it can go into a protobuf field of this type.
    pub fn rule(&mut self, variable: Variable, options: &Item, kind: Option<Kind>) -> Result<ValueRule, Fault> {
        let mut rule = ValueRule::from(variable);
        let units = units(variable);
        rule.times = match (options.get("unit"), options.get("times")) {
            (None, None) => None,
            (Some(item), _) | (_, Some(item)) if units.is_empty() => return Err(item.fault("this value has no unit")),
            (Some(unit), None) => Some(unit.choice("unit", units)?),
            (None, Some(times)) => Some(times.positive()?),
            (Some(_), Some(times)) => return Err(times.fault("give `unit` or `times`, and not both")),
        };
        let forms = [("text", WrittenAs::Text), ("number", WrittenAs::Number), ("whole", WrittenAs::Whole)];
        rule.written_as = options.optional("as", |form| form.choice("form", &forms))?;
        rule.default = options.optional("default", |default| {
            let constant = default.constant()?;
            kind.as_ref()
                .map_or(Ok(constant.clone()), |kind| proto::fit(constant, kind))
                .map_err(|it| default.fault(it))
        })?;
        let range = kind.as_ref().map(|kind| self.check_fits(variable, kind)).transpose();
        let range = range.map_err(|message| options.fault(message))?.and_then(Scalar::range);
        if range.is_some() {
            rule.written_as = Some(WrittenAs::Whole);
        }
        let is_factor =
            matches!(variable, Variable::Price(PriceField::Weight | PriceField::CpcFactor) | Variable::Rate);
        if is_factor && rule.written_as == Some(WrittenAs::Whole) && rule.times.is_none() {
            let example = "{ value = \"$weight\", unit = \"percent\" }";
            return Err(options
                .fault(format!("a whole number would lose this value's fraction; give its unit, as in {example}")));
        }
        if variable == Variable::Id && self.request.id.is_none() {
            return Err(options.fault("`$id` needs an `id` under [request] that names the field of the request's id"));
        }
        let is_numeric_id = variable == Variable::Strategy && rule.written_as.is_some_and(|it| it != WrittenAs::Text);
        let most_whole = range.map(|range| *range.end()).or(is_numeric_id.then_some(i64::MAX.into()));
        let can_vanish = rule.written_as == Some(WrittenAs::Whole) && rule.default.is_none();
        self.uses.push(Use {
            variable,
            least: rule.times.filter(|_| can_vanish).map(|times| 1.0 / times),
            most_whole,
            most: most_whole.map(|most| most as f64 / rule.times.unwrap_or(1.0)),
        });
        Ok(rule)
    }

    fn check_fits(&self, variable: Variable, kind: &Kind) -> Result<Scalar, String> {
        let source = match variable {
            Variable::Id => self.request.id,
            Variable::Echo(position) => Some(self.echoes.of_request[position]),
            Variable::StrategyEcho(position) => Some(self.echoes.of_strategy[position]),
            _ => None,
        };
        let source = source.and_then(|field| self.fields.scalar(field));
        let is_amount = !units(variable).is_empty();
        match Scalar::of(kind) {
            Some(scalar) if scalar.is_text() || Some(scalar) == source => Ok(scalar),
            Some(scalar @ (Scalar::Float | Scalar::Double)) if is_amount => Ok(scalar),
            Some(scalar) if scalar.range().is_some() && !source.is_some_and(Scalar::is_text) => Ok(scalar),
            _ => {
                let name =
                    NAMES.iter().find(|(_, known)| *known == variable).map_or("this".into(), |(it, _)| quoted(it));
                Err(format!("the field is {}, and cannot hold {name}", proto::describe(kind)))
            }
        }
    }
}
