//! One part of a price as a policy has it: a number, or a formula in quotes.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IntoDeserializer, Visitor},
};
use toml::Spanned;

pub enum Amount<T> {
    Fixed(T),
    Formula(String),
}

/// Returns the number with its place in the file, unless it is left out or is a formula.
pub fn fixed<T: Copy>(configured: &Option<Spanned<Amount<T>>>) -> Option<Spanned<T>> {
    let configured = configured.as_ref()?;
    if let Amount::Fixed(number) = configured.get_ref() { Some(Spanned::new(configured.span(), *number)) } else { None }
}

/// Returns the formula with its place in the file, if it is one.
pub fn formula<T>(configured: &Option<Spanned<Amount<T>>>) -> Option<Spanned<&str>> {
    let configured = configured.as_ref()?;
    if let Amount::Formula(text) = configured.get_ref() { Some(Spanned::new(configured.span(), text)) } else { None }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Amount<T> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(AmountVisitor(PhantomData))
    }
}

/// Passes a number on to `T`, whose errors say what is wrong with it.
struct AmountVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AmountVisitor<T> {
    type Value = Amount<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, or a formula in quotes")
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Amount<T>, E> {
        T::deserialize(number.into_deserializer()).map(Amount::Fixed)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Amount<T>, E> {
        T::deserialize(number.into_deserializer()).map(Amount::Fixed)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Amount<T>, E> {
        Ok(Amount::Formula(text.into()))
    }
}
