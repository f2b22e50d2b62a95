//! Reads a reply as the medium would, by matching it against the contract's template for a no-bid and for a bid.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::config::{
    Contract, IdForm, MediaId,
    contract::{
        Constant,
        proto::Scalar,
        template::{Each, Ending, Object, Over, ProtoField, Shape, Template, Variable},
    },
};

/// What a reply says.
#[derive(Default)]
pub struct Read {
    pub is_bid: bool,
    /// The strategies that bid, if the reply names them.
    pub bids: Vec<MediaId>,
    /// The text of each field that is to repeat the request's id.
    pub ids: Vec<String>,
    /// The length of each list that is to have an item for every asked strategy.
    pub answered: Vec<usize>,
}

/// Returns `None` if the reply is neither the contract's no-bid nor its bid.
pub fn read(contract: &Contract, reply: &Value, asked: &[MediaId]) -> Option<Read> {
    [Ending::NoBid, Ending::Bid].into_iter().find_map(|ending| {
        let mut matcher = Matcher { contract, asked, read: Read::default(), strategy: None };
        let fits = matcher.fields(&contract.reply, reply, ending);
        let Matcher { mut read, strategy, .. } = matcher;
        read.is_bid = ending == Ending::Bid;
        read.bids.extend(strategy.filter(|_| read.is_bid && read.bids.is_empty()));
        (fits && (read.is_bid || read.bids.is_empty())).then_some(read)
    })
}

struct Matcher<'a> {
    contract: &'a Contract,
    asked: &'a [MediaId],
    read: Read,
    /// The strategy that the current item of a list has named, or else the reply itself.
    strategy: Option<MediaId>,
}

/// Returns a value as text. Protobuf's JSON form has bytes in Base64.
fn text(value: &Value, proto: Option<&ProtoField>) -> String {
    match value.as_str() {
        Some(text) if proto.is_some_and(|field| field.scalar == Some(Scalar::Bytes)) => {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(text).unwrap_or_default()).into()
        }
        Some(text) => text.into(),
        None => value.to_string(),
    }
}

/// Returns true if protobuf would leave the constant out of this field.
fn is_omitted(constant: &Constant, proto: Option<&ProtoField>) -> bool {
    let is_zero = matches!(constant.to_string().as_str(), "" | "0" | "0.0" | "false");
    is_zero && proto.is_some_and(|field| field.omits_zero && !field.is_wrapped)
}

impl Matcher<'_> {
    fn fields(&mut self, object: &Object, actual: &Value, ending: Ending) -> bool {
        let mut fields = object.fields.iter();
        actual.is_object() && fields.all(|it| self.fits(&it.template, actual.get(&it.name), it.proto.as_ref(), ending))
    }

    fn fits(
        &mut self,
        template: &Template,
        actual: Option<&Value>,
        proto: Option<&ProtoField>,
        ending: Ending,
    ) -> bool {
        match (template, actual) {
            (Template::Choice(choice), _) => match choice.get(ending) {
                Some(chosen) => self.fits(chosen, actual, proto, ending),
                None => actual.is_none(),
            },
            (Template::Each(each), _) => self.each(each, actual, proto, ending),
            (Template::List(_), _) => true,
            // A repeated field of a message may be given one value.
            (_, Some(Value::Array(items))) => proto.is_some() && self.fits(template, items.first(), proto, ending),
            (Template::Constant(constant), None) => is_omitted(constant, proto),
            (Template::Constant(constant), Some(actual)) => match (constant.to_json().as_f64(), actual.as_f64()) {
                (Some(own), Some(other)) if actual.is_f64() => own as f32 == other as f32,
                _ => text(actual, proto) == constant.to_string(),
            },
            (Template::Object(object), None) => !object.if_set.is_empty(),
            (Template::Object(object), Some(actual)) => self.fields(object, actual, ending),
            (Template::Value(rule), _) => {
                self.note(rule.variable, actual.map(|actual| text(actual, proto)));
                true
            }
        }
    }

    fn note(&mut self, variable: Variable, text: Option<String>) {
        match (variable, text) {
            (Variable::Id, text) => self.read.ids.push(text.unwrap_or_default()),
            (Variable::Strategy, Some(text)) => {
                let number = text.parse().ok().filter(|_| matches!(self.contract.rules.id_form, IdForm::Number { .. }));
                self.strategy = Some(number.map_or(MediaId::Text(text), MediaId::Number));
            }
            // A simulated request has the strategy's position, from 1, in each field that is repeated for it.
            (Variable::StrategyEcho(_), Some(text)) if self.strategy.is_none() => {
                let asked = text.parse::<usize>().ok().and_then(|position| self.asked.get(position.checked_sub(1)?));
                self.strategy = Some(asked.cloned().unwrap_or(MediaId::Text(text)));
            }
            _ => {}
        }
    }

    fn each(&mut self, each: &Each, actual: Option<&Value>, proto: Option<&ProtoField>, ending: Ending) -> bool {
        if !matches!(each.over, Over::Asked | Over::Bids) {
            return true;
        }
        let is_map = each.shape == Shape::List && proto.is_some();
        let mut proto = proto;
        let items: Vec<(Option<&String>, Value)> = match (&each.shape, actual) {
            (_, None) if proto.is_some() => Vec::new(),
            (Shape::List, Some(Value::Array(items))) => items.iter().map(|item| (None, item.clone())).collect(),
            (_, Some(Value::Object(map))) if is_map => {
                map.iter().map(|(key, value)| (None, json!({ "key": key, "value": value }))).collect()
            }
            (Shape::ByStrategy, Some(Value::Object(map))) => {
                map.iter().map(|(key, it)| (Some(key), it.clone())).collect()
            }
            (Shape::Joined(separator), Some(joined @ Value::String(_))) => {
                let joined = text(joined, proto.take());
                joined.split(separator.as_str()).filter(|it| !it.is_empty()).map(|it| (None, it.into())).collect()
            }
            _ => return false,
        };
        self.read.answered.extend((each.over == Over::Asked).then_some(items.len()));
        let outer_strategy = self.strategy.take();
        let endings: &[_] = if each.over == Over::Asked { &[Ending::NoBid, Ending::Bid] } else { &[Ending::Bid] };
        let all_fit = items.iter().all(|(key, item)| {
            self.strategy = None;
            self.note(Variable::Strategy, key.cloned());
            let own = endings.iter().find(|&&own| self.fits(&each.item, Some(item), proto, own));
            let strategy = self.strategy.take().filter(|id| own == Some(&Ending::Bid) && !self.read.bids.contains(id));
            self.read.bids.extend(strategy);
            own == Some(&Ending::NoBid) || own.is_some() && ending == Ending::Bid
        });
        self.strategy = outer_strategy;
        all_fit
    }
}
