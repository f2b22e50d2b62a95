//! What a column holds, going by its name or by what the user says.

use std::{fmt, str::FromStr};

use smallvec::SmallVec;

use super::Options;
use crate::{
    device::{IdKind, IdType},
    text,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Named(String),
    /// From 1.
    Numbered(usize),
}

/// `NAME_OR_NUMBER=TYPE`, where the type may be `ignore`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub column: Column,
    pub id_type: Option<IdType>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ids(Source),
    Tags,
    Ignored,
}

/// How to read the cells of a column of ids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub id_type: Option<IdType>,
    /// Only the column's name says that it is raw, and no raw id of its kind has 32 hex digits.
    pub takes_md5s_too: bool,
}

impl Source {
    pub fn stated(id_type: Option<IdType>) -> Self {
        Self { id_type, takes_md5s_too: false }
    }
}

impl Column {
    /// Names match whatever their case, spaces, `_` and `-`.
    pub fn is(&self, number: Option<usize>, name: &str) -> bool {
        match self {
            Self::Named(wanted) => letters(wanted).eq(letters(name)) || letters(wanted).eq(letters(unqualified(name))),
            Self::Numbered(wanted) => number == Some(*wanted),
        }
    }
}

impl Options {
    /// Every column that a flag names. A file must have them all.
    pub(super) fn stated_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().map(|mapping| &mapping.column).chain(&self.tags)
    }

    /// `None` if neither a flag nor the name says what the column is.
    pub(super) fn role(&self, number: Option<usize>, name: &str) -> Option<Role> {
        if self.tags.as_ref().is_some_and(|tags| tags.is(number, name)) {
            return Some(Role::Tags);
        }
        if let Some(mapping) = self.columns.iter().rfind(|mapping| mapping.column.is(number, name)) {
            return Some(mapping.id_type.map_or(Role::Ignored, |id_type| Role::Ids(Source::stated(Some(id_type)))));
        }
        let named = id_type_named(name)?;
        Some(Role::Ids(match (named, self.id_type) {
            (IdType::Raw(kind), Some(IdType::Md5(hashed))) if hashed == kind || hashed == IdKind::Other => {
                Source::stated(self.id_type)
            }
            (IdType::Raw(IdKind::Idfa | IdKind::Imei | IdKind::AndroidId), stated) if stated != Some(named) => {
                Source { id_type: Some(named), takes_md5s_too: true }
            }
            _ => Source::stated(Some(named)),
        }))
    }
}

/// `oaid`, `IMEI_MD5`, `md5(idfa)`, `hash_oaid`, `Android ID`, `t.caid1` and the like.
pub fn id_type_named(name: &str) -> Option<IdType> {
    const HASHED: [&[u8]; 4] = [b"md5sum", b"md5", b"hashed", b"hash"];
    let name = squeezed(name)?;
    let stem = HASHED.iter().find_map(|word| name.strip_suffix(*word).or_else(|| name.strip_prefix(*word)));
    let kind = match (stem.unwrap_or(&name), stem.is_some()) {
        (b"oaid", _) => IdKind::Oaid,
        (b"idfa", _) => IdKind::Idfa,
        (b"imei" | b"imei1" | b"imei2" | b"meid", _) => IdKind::Imei,
        (b"androidid", _) => IdKind::AndroidId,
        (b"caid" | b"caid1" | b"caid2" | b"qaid", _) => IdKind::Caid,
        (b"openid", false) => IdKind::Openid,
        (b"uid", false) => IdKind::Uid,
        (b"md5" | b"muid", _) => return Some(IdType::Md5(IdKind::Other)),
        (b"", true) if name.starts_with(b"md5") => IdKind::Other,
        (b"device" | b"deviceid", true) => IdKind::Other,
        _ => return None,
    };
    Some(if stem.is_some() { IdType::Md5(kind) } else { IdType::Raw(kind) })
}

/// A name that says there are ids below it, whether or not it says which.
pub fn is_heading(text: &str) -> bool {
    const VAGUE: [&[u8]; 6] = [b"id", b"ids", b"did", b"deviceid", b"deviceids", b"userid"];
    squeezed(text).is_some_and(|name| VAGUE.contains(&&name[..]) || id_type_named(text).is_some())
}

/// A warehouse's own keys and hashed contact details can look exactly like hashed device ids.
pub fn names_no_device(name: &str) -> bool {
    const WORDS: [&str; 13] = [
        "user",
        "uid",
        "member",
        "customer",
        "account",
        "order",
        "session",
        "phone",
        "mail",
        "用户",
        "会员",
        "订单",
        "手机号",
    ];
    let name: String = letters(name).collect();
    WORDS.iter().any(|word| name.contains(word))
}

/// `None` for text that is too long or too foreign to be a name we know. Every raw id passes through here.
fn squeezed(name: &str) -> Option<SmallVec<[u8; 24]>> {
    let name = unqualified(name);
    let could_be_known = name.len() <= 24 && name.chars().all(|c| c.is_ascii() || c == '（' || c == '）');
    could_be_known.then(|| name.bytes().filter(u8::is_ascii_alphanumeric).map(|b| b.to_ascii_lowercase()).collect())
}

/// Hive puts the table's name before each column's.
fn unqualified(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, column)| column)
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
}

impl FromStr for Column {
    type Err = String;

    fn from_str(column: &str) -> Result<Self, String> {
        match column.parse() {
            Ok(0) => Err("columns are numbered from 1".into()),
            Ok(number) => Ok(Self::Numbered(number)),
            Err(_) if letters(column).next().is_none() => Err("give a column's name or number".into()),
            Err(_) => Ok(Self::Named(column.into())),
        }
    }
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(mapping: &str) -> Result<Self, String> {
        let (column, id_type) = mapping.rsplit_once('=').ok_or("write NAME_OR_NUMBER=TYPE, such as `2=oaid`")?;
        Ok(Self { column: column.parse()?, id_type: (id_type != "ignore").then(|| id_type.parse()).transpose()? })
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(&text::quoted(name)),
            Self::Numbered(number) => write!(f, "{number}"),
        }
    }
}
