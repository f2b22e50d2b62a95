//! Reads a MaxMind database (.mmdb) into the same table that text gives, so that a lookup costs the same.

use std::{collections::HashMap, io::Read};

use maxminddb::{Reader, WithinOptions};
use serde_json::Value;

use super::{
    Regions,
    builder::Builder,
    error::{Error, LocatedError},
    range::Range,
};
use crate::limits::REGION_DATABASE_BYTES;

const METADATA_MARKER: &[u8] = b"\xab\xcd\xefMaxMind.com";
const LANGUAGES: [&str; 2] = ["en", "zh-CN"];

/// A field whose key starts with one of these does not name the place of an address. Continents' codes are left out
/// because they are also those of countries.
const SKIPPED_KEYS: [&str; 12] = [
    "registered_country",
    "represented_country",
    "continent_code",
    "location",
    "latitude",
    "longitude",
    "accuracy",
    "post",
    "timezone",
    "time_zone",
    "traits",
    "network",
];

pub fn read(bytes: impl Read) -> Result<Regions, LocatedError> {
    let mut whole = Vec::new();
    if bytes.take(REGION_DATABASE_BYTES + 1).read_to_end(&mut whole)? as u64 > REGION_DATABASE_BYTES {
        return Err(Error::LargeDatabase(REGION_DATABASE_BYTES).into());
    }
    if !whole.windows(METADATA_MARKER.len()).rev().any(|window| window == METADATA_MARKER) {
        return Err(Error::Binary.into());
    }
    let database = Reader::from_source(whole)?;
    let mut builder = Builder::new();
    let mut set_by_offset = HashMap::new();
    for entry in database.networks(WithinOptions::default())? {
        let entry = entry?;
        let set_index = match set_by_offset.get(&entry.offset()) {
            Some(&set_index) => set_index,
            None => {
                let names = names(&entry.decode()?.unwrap_or_default());
                let set_index = builder.intern_set(&Vec::from_iter(names.iter().map(String::as_str)))?;
                set_by_offset.insert(entry.offset(), set_index);
                set_index
            }
        };
        let network = entry.network()?;
        let range = Range::of_network(network.network(), network.prefix().into());
        builder.add(range.ok_or_else(|| Error::NotARange(network.to_string()))?, set_index, 0)?;
    }
    if !builder.has_names() {
        return Err(Error::EmptyDatabase.into());
    }
    builder.finish()
}

/// Returns the names in one record, which has either GeoIP2's nested places or plain fields.
fn names(record: &Value) -> Vec<String> {
    let Some(fields) = record.as_object() else { return record.as_str().map(String::from).into_iter().collect() };
    let mut names = Vec::new();
    for (key, field) in fields.iter().filter(|(key, _)| !SKIPPED_KEYS.iter().any(|it| key.starts_with(it))) {
        for value in field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice) {
            match value {
                Value::String(name) => names.push(name.clone()),
                Value::Number(number) if number.is_u64() => names.push(number.to_string()),
                Value::Object(_) => {
                    // A subdivision's code is unique only within its country: `SD` is both Shandong and Sudan.
                    let code = match (value["iso_code"].as_str(), record["country"]["iso_code"].as_str()) {
                        (Some(code), Some(country)) if key == "subdivisions" => Some(format!("{country}-{code}")),
                        (code, _) => code.map(String::from),
                    };
                    names.extend(code);
                    let localized = LANGUAGES.iter().map(|language| &value["names"][language]).chain([&value["name"]]);
                    names.extend(localized.filter_map(Value::as_str).map(String::from));
                }
                _ => {}
            }
        }
    }
    names
}
