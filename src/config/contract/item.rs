//! A contract's TOML as a tree whose values know their lines.
//!
//! Most of a contract's values may take several forms, and its keys are the medium's own, so it is walked by hand.

use std::{ops::Range, time::Duration};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Constant;
use crate::text::{self, quoted};

/// An error's message, and the place in the file that it is about.
pub type Fault = Spanned<String>;

pub struct Item {
    span: Range<usize>,
    pub form: Form,
}

pub enum Form {
    Constant(Constant),
    List(Vec<Item>),
    /// The entries are in the order of the file.
    Table(Vec<Entry>),
}

pub struct Entry {
    pub key: Spanned<String>,
    pub value: Item,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.key.get_ref()
    }

    pub fn fault(&self, message: impl ToString) -> Fault {
        Spanned::new(self.key.span(), message.to_string())
    }
}

impl Item {
    pub fn of_table(table: &DeTable, span: Range<usize>) -> Result<Self, Fault> {
        let mut entries = Vec::new();
        for (key, value) in table {
            entries.push(Entry { key: Spanned::new(key.span(), key.get_ref().to_string()), value: Self::of(value)? });
        }
        entries.sort_by_key(|entry| entry.key.span().start);
        Ok(Self { span, form: Form::Table(entries) })
    }

    fn of(value: &Spanned<DeValue>) -> Result<Self, Fault> {
        let span = value.span();
        let out_of_range = || Spanned::new(value.span(), "this number is out of range".to_owned());
        let constant = match value.get_ref() {
            DeValue::Table(table) => return Self::of_table(table, span),
            DeValue::Array(items) => {
                return Ok(Self { span, form: Form::List(items.iter().map(Self::of).collect::<Result<_, _>>()?) });
            }
            DeValue::String(text) => Constant::Text(text.to_string()),
            DeValue::Datetime(time) => Constant::Text(time.to_string()),
            DeValue::Boolean(flag) => Constant::Bool(*flag),
            DeValue::Integer(number) => {
                let number = i128::from_str_radix(number.as_str(), number.radix()).ok();
                let fits = |number: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(number);
                Constant::Whole(number.filter(fits).ok_or_else(out_of_range)?)
            }
            DeValue::Float(number) => Constant::Float(
                number.as_str().parse().ok().filter(|it: &f64| it.is_finite()).ok_or_else(out_of_range)?,
            ),
        };
        Ok(Self { span, form: Form::Constant(constant) })
    }

    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    pub fn fault(&self, message: impl ToString) -> Fault {
        Spanned::new(self.span(), message.to_string())
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        if let Form::Constant(constant) = &self.form { Some(constant) } else { None }
    }

    pub fn constant(&self) -> Result<&Constant, Fault> {
        self.as_constant().ok_or_else(|| self.fault("write a number, a text in quotes, true or false here"))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Constant::Text(text) = self.as_constant()? { Some(text) } else { None }
    }

    pub fn text(&self) -> Result<&str, Fault> {
        self.as_text().ok_or_else(|| self.fault("write a text in quotes here"))
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        if let Some(Constant::Bool(flag)) = self.as_constant() {
            Ok(*flag)
        } else {
            Err(self.fault("write true or false here"))
        }
    }

    pub fn whole<T: TryFrom<i128>>(&self) -> Result<T, Fault> {
        let Some(&Constant::Whole(number)) = self.as_constant() else {
            return Err(self.fault("write a whole number here"));
        };
        number.try_into().map_err(|_| self.fault("this number is out of range"))
    }

    pub fn positive(&self) -> Result<f64, Fault> {
        match self.as_constant() {
            Some(&Constant::Whole(number @ 1..)) => Ok(number as f64),
            Some(&Constant::Float(number)) if number > 0.0 => Ok(number),
            _ => Err(self.fault("write a number above 0 here")),
        }
    }

    pub fn duration(&self) -> Result<Duration, Fault> {
        let duration = self.as_text().and_then(|text| humantime::parse_duration(text).ok());
        duration.ok_or_else(|| self.fault("write a duration like \"5m\", \"6h\" or \"7d\" here"))
    }

    /// Returns what the text stands for among the choices. `what` names it in the error.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T, Fault> {
        let word = self.text()?;
        let chosen = choices.iter().find(|(known, _)| *known == word).map(|&(_, meaning)| meaning);
        chosen.ok_or_else(|| self.fault(text::unknown(what, word, choices.iter().map(|&(known, _)| known))))
    }

    /// Returns the items of a list. Any other value is a list of itself.
    pub fn items(&self) -> &[Self] {
        if let Form::List(items) = &self.form { items } else { std::slice::from_ref(self) }
    }

    pub fn as_entries(&self) -> Option<&[Entry]> {
        if let Form::Table(entries) = &self.form { Some(entries) } else { None }
    }

    pub fn entries(&self) -> Result<&[Entry], Fault> {
        self.as_entries().ok_or_else(|| self.fault("write a table here, as in { key = \"value\" }"))
    }

    /// Checks that this is a table with no other keys than these.
    pub fn expect_keys(&self, known: &[&str]) -> Result<&Self, Fault> {
        match self.entries()?.iter().find(|entry| !known.contains(&entry.name())) {
            Some(entry) => Err(entry.fault(text::unknown("key", entry.name(), known.iter().copied()))),
            None => Ok(self),
        }
    }

    /// Returns the value under a key, if this is a table that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.as_entries()?.iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
    }

    pub fn require(&self, key: &str) -> Result<&Self, Fault> {
        self.get(key).ok_or_else(|| self.fault(format!("missing key {}", quoted(key))))
    }

    /// Reads the value under a key, if there is one.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.get(key).map(read).transpose()
    }

    /// Returns the values at any depth that are this text.
    pub fn find_texts(&self, text: &str) -> Vec<&Self> {
        match &self.form {
            Form::Constant(_) => Vec::from_iter((self.as_text() == Some(text)).then_some(self)),
            Form::List(items) => items.iter().flat_map(|item| item.find_texts(text)).collect(),
            Form::Table(entries) => entries.iter().flat_map(|entry| entry.value.find_texts(text)).collect(),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.form {
            Form::Constant(constant) => constant.to_json(),
            Form::List(items) => items.iter().map(Self::to_json).collect(),
            Form::Table(entries) => entries.iter().map(|entry| (entry.name(), entry.value.to_json())).collect(),
        }
    }
}
