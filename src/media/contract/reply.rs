//! Writes the reply to a query by filling in its contract's template.

use std::marker::PhantomData;

use bumpalo::{Bump, collections::Vec as ArenaVec};

use super::{
    output::{Json, Output, Place, Protobuf},
    value::Value,
};
use crate::{
    clock::unix_now_ms,
    config::{
        Contract, MediaId, PriceField,
        contract::{
            Wire,
            template::{Each, Ending, Object, Over, Shape, Template, ValueRule, Variable, WrittenAs},
        },
    },
    decide::{Bid, Query},
};

/// All that a reply is made from.
#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub contract: &'a Contract,
    pub query: &'a Query,
    pub bids: &'a [Bid<'a>],
    pub cache_time_s: Option<u32>,
    pub ending: Ending,
    /// The value of `$now`, or `None` to read the clock.
    pub unix_ms: Option<i64>,
    pub arena: &'a Bump,
}

impl Reply<'_> {
    pub fn write(self, out: &mut Vec<u8>) {
        if self.contract.wire == Wire::Protobuf {
            return Filler::<Protobuf>::fill(self, out);
        }
        out.push(b'{');
        Filler::<Json>::fill(self, out);
        out.push(b'}');
    }
}

/// What the values mean at one place in the template. Outside any list, the bid is the one of the highest value.
#[derive(Clone, Copy)]
struct Current<'a> {
    ending: Ending,
    bid: Option<&'a Bid<'a>>,
    /// The strategy's id as the request has it, if the request names strategies.
    strategy: Option<Value<'a>>,
    /// The fields that are repeated for that strategy.
    strategy_echoes: &'a [u8],
    product: Option<&'a str>,
    creative_tag: Option<&'a str>,
}

struct Filler<'a, O> {
    reply: Reply<'a>,
    /// The part of the query's `echoed` that is about the whole request.
    echoes: &'a [u8],
    /// The part that has the asked strategies.
    asked: &'a [u8],
    output: PhantomData<O>,
}

impl<'a, O: Output> Filler<'a, O> {
    fn fill(reply: Reply<'a>, out: &mut Vec<u8>) {
        let mut asked = &reply.query.echoed[..];
        let echoes = Value::take_many(&mut asked, 1 + reply.contract.echoes.of_request.len());
        let best = reply.bids.iter().reduce(|best, bid| if bid.value > best.value { bid } else { best });
        let current = Current {
            ending: reply.ending,
            bid: best,
            strategy: None,
            strategy_echoes: &[],
            product: None,
            creative_tag: None,
        };
        Self { reply, echoes, asked, output: PhantomData }.fields(&reply.contract.reply, &current, out);
    }

    #[inline(always)]
    fn fields(&self, object: &'a Object, current: &Current<'a>, out: &mut Vec<u8>) {
        for field in object.fields.iter().filter(|field| current.bid.is_some() || !field.needs_a_bid) {
            let place = Place { key: Some(&field.name), proto: field.proto.as_ref() };
            let length_before = out.len();
            match (&field.template, current.strategy) {
                // This is the one field that every asked strategy has, so it is spared the general steps.
                (
                    Template::Value(ValueRule { variable: Variable::Strategy, written_as, .. }),
                    Some(id @ Value::Whole(_)),
                ) if *written_as != Some(WrittenAs::Text) => {
                    O::value(place, id, self.reply.arena, out);
                }
                (template, _) => self.write(template, place, current, out),
            }
            if let Some(required) =
                place.proto.and_then(|it| it.required.as_ref()).filter(|_| out.len() == length_before)
            {
                O::value(place, required.into(), self.reply.arena, out);
            }
        }
    }

    fn write(&self, mut template: &'a Template, place: Place, current: &Current<'a>, out: &mut Vec<u8>) {
        let arena = self.reply.arena;
        while let Template::Choice(choice) = template {
            let Some(chosen) = choice.get(current.ending) else { return };
            template = chosen;
        }
        match template {
            Template::Constant(constant) => O::value(place, constant.into(), arena, out),
            Template::Value(rule) => {
                self.converted(rule, current).into_iter().for_each(|it| O::value(place, it, arena, out))
            }
            Template::Object(object) => {
                if object.if_set.is_empty() || object.if_set.iter().any(|&it| self.value(it, current).is_some()) {
                    O::object(place, out, |out| self.fields(object, current, out));
                }
            }
            Template::List(items) => {
                O::list(place, out, |place, out| items.iter().for_each(|item| self.write(item, place, current, out)));
            }
            Template::Each(each) => self.each(each, place, current, out),
            Template::Choice(_) => {}
        }
    }

    fn each(&self, each: &'a Each, place: Place, current: &Current<'a>, out: &mut Vec<u8>) {
        let arena = self.reply.arena;
        let is_unset = match each.over {
            Over::Products => self.value(Variable::Product, current).is_none(),
            Over::CreativeTags => self.value(Variable::CreativeTag, current).is_none(),
            Over::Asked | Over::Bids => false,
        };
        match &each.shape {
            _ if is_unset => {}
            Shape::Joined(separator) => {
                let mut text = bumpalo::collections::String::new_in(arena);
                for (position, value) in self.item_values(each, current).into_iter().enumerate() {
                    text.extend([if position == 0 { "" } else { separator }, value.text(arena)]);
                }
                O::value(place, Value::Text(&text), arena, out);
            }
            Shape::List if each.is_sorted => O::list(place, out, |place, out| {
                self.item_values(each, current).into_iter().for_each(|value| O::value(place, value, arena, out));
            }),
            Shape::List => O::list(place, out, |place, out| {
                self.each_item(each.over, current, |item| match &each.item {
                    Template::Object(object) if object.if_set.is_empty() => {
                        O::object(place, out, |out| self.fields(object, item, out));
                    }
                    template => self.write(template, place, item, out),
                });
            }),
            Shape::ByStrategy => O::object(place, out, |out| {
                self.each_item(each.over, current, |item| {
                    let key = self.value(Variable::Strategy, item).map_or("", |id| id.text(arena));
                    self.write(&each.item, Place { key: Some(key), ..place }, item, out);
                });
            }),
        }
    }

    /// Returns the items of a list whose template is one `$value`.
    fn item_values(&self, each: &'a Each, current: &Current<'a>) -> ArenaVec<'a, Value<'a>> {
        let mut values = ArenaVec::new_in(self.reply.arena);
        if let Template::Value(rule) = &each.item {
            self.each_item(each.over, current, |item| values.extend(self.converted(rule, item)));
        }
        if each.is_sorted {
            let text = |value: &Value<'a>| if let Value::Text(text) | Value::Digits(text) = *value { text } else { "" };
            values.sort_unstable_by_key(|value| (value.whole(), text(value)));
            values.dedup();
        }
        values
    }

    #[inline]
    fn each_item(&self, over: Over, outer: &Current<'a>, mut visit: impl FnMut(&Current<'a>)) {
        let Reply { contract, bids, ending, .. } = self.reply;
        let recommended = outer.bid.map(|bid| &bid.recommended).into_iter();
        match over {
            Over::Products => {
                recommended.flat_map(|it| it.products()).for_each(|id| visit(&Current { product: Some(id), ..*outer }));
            }
            Over::CreativeTags => recommended
                .flat_map(|it| it.creative_tags())
                .for_each(|name| visit(&Current { creative_tag: Some(name), ..*outer })),
            Over::Bids if contract.request.strategies.is_none() => {
                bids.iter().for_each(|bid| visit(&Current { bid: Some(bid), ..*outer }));
            }
            Over::Bids if bids.is_empty() => {}
            Over::Asked | Over::Bids => {
                let mut rest = self.asked;
                while !rest.is_empty() {
                    let id = Value::take(&mut rest);
                    let strategy_echoes = Value::take_many(&mut rest, contract.echoes.of_strategy.len());
                    let bid = bids.iter().find(|bid| id.is_some_and(|id| is_id(bid.id, id)));
                    let ending = if bid.is_none() && ending == Ending::Bid { Ending::NoBid } else { ending };
                    if bid.is_some() || over == Over::Asked {
                        visit(&Current { ending, bid, strategy: id, strategy_echoes, ..*outer });
                    }
                }
            }
        }
    }

    /// Returns `None` if the value is not set.
    #[inline]
    fn value(&self, variable: Variable, current: &Current<'a>) -> Option<Value<'a>> {
        let Reply { query, cache_time_s, unix_ms, .. } = self.reply;
        let whole = |number: Option<u64>| number.map(|number| Value::Whole(number.into()));
        match variable {
            Variable::Id => {
                let id = str::from_utf8(&query.id).ok().filter(|id| !id.is_empty())?;
                let is_number = Value::nth(self.echoes, 0) == Some(Value::Bool(true));
                Some(if is_number { Value::Digits(id) } else { Value::Text(id) })
            }
            Variable::Strategy if current.strategy.is_some() => current.strategy,
            Variable::Strategy => Some(match current.bid?.id {
                MediaId::Text(text) => Value::Text(text),
                MediaId::Number(number) => Value::Whole((*number).into()),
            }),
            Variable::Price(PriceField::Weight) => current.bid?.price.weight.map(Value::Float),
            Variable::Price(PriceField::CpcFactor) => current.bid?.price.cpc_factor.map(Value::Float),
            Variable::Price(PriceField::CpaFen) => whole(current.bid?.price.cpa_fen.map(u64::from)),
            Variable::Price(PriceField::CpcFen) => whole(current.bid?.price.cpc_fen.map(u64::from)),
            Variable::Rate => current.bid?.rate.map(Value::Single),
            Variable::Tag => whole(current.bid?.arm.map(|(_, tag)| tag)),
            Variable::CacheTime => whole(cache_time_s.map(u64::from)),
            Variable::Now => Some(Value::Whole(unix_ms.unwrap_or_else(unix_now_ms).into())),
            Variable::ProductLibrary => whole(current.bid?.recommended.library()),
            Variable::Product => {
                current.product.or_else(|| current.bid?.recommended.products().next()).map(Value::Text)
            }
            Variable::CreativeTag => {
                current.creative_tag.or_else(|| current.bid?.recommended.creative_tags().next()).map(Value::Text)
            }
            Variable::Echo(position) => Value::nth(self.echoes, 1 + position),
            Variable::StrategyEcho(position) => Value::nth(current.strategy_echoes, position),
        }
    }

    /// Returns a `$value` in the medium's unit and form, or else its default.
    #[inline]
    fn converted(&self, rule: &'a ValueRule, current: &Current<'a>) -> Option<Value<'a>> {
        let value = self.value(rule.variable, current).and_then(|value| match rule.times {
            Some(times) => scaled(value.float()?, times, rule),
            None => Some(value),
        });
        let value = value.and_then(|value| match (rule.written_as, value) {
            (Some(WrittenAs::Text), _) => Some(Value::Text(value.text(self.reply.arena))),
            (Some(WrittenAs::Whole), _) | (Some(WrittenAs::Number), Value::Text(_)) => value.whole().map(Value::Whole),
            _ => Some(value),
        });
        value.or_else(|| rule.default.as_ref().map(Value::from))
    }
}

#[inline]
fn is_id(own: &MediaId, asked: Value) -> bool {
    match (own, asked) {
        (MediaId::Number(own), Value::Whole(asked)) => i128::from(*own) == asked,
        (MediaId::Text(own), Value::Text(asked) | Value::Digits(asked)) => own == asked,
        _ => false,
    }
}

/// Converts a number to another unit. Where it must be whole it is rounded down, so that no price and no cache time is
/// higher than was decided. One that comes to 0 is not set, since a medium may give 0 another meaning.
fn scaled(number: f64, times: f64, rule: &ValueRule) -> Option<Value<'static>> {
    // 1.15 × 100 is 114.99999999999999 until it is rounded.
    let product = number * times;
    let product = if product < 1e6 { (product * 1e9).round() / 1e9 } else { (product * 1e3).round() / 1e3 };
    let is_time = matches!(rule.variable, Variable::CacheTime | Variable::Now);
    match is_time || rule.written_as == Some(WrittenAs::Whole) || product.fract() == 0.0 {
        true => Some(Value::Whole((product as u64).into())).filter(|_| product >= 1.0),
        false => Some(Value::Float(product)).filter(|_| product.is_finite()),
    }
}
