//! What one piece of text in an id file is.

use crate::{
    device::{Digest, IdKind, IdType},
    limits,
};

#[derive(Debug, PartialEq)]
pub enum Cell {
    Blank,
    /// The name of an id type.
    Heading,
    Id(Digest),
    Junk,
    /// The cause, to follow the quoted text in a sentence.
    Bad(&'static str),
}

impl Cell {
    pub fn read(text: &str, id_type: Option<IdType>) -> Self {
        // Files that were joined with `cat` have byte order marks in the middle.
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}'));
        let checked = |digest: Digest| if digest.is_junk() { Self::Junk } else { Self::Id(digest) };
        if !matches!(id_type, Some(IdType::Raw(_)))
            && let Some(digest) = Digest::from_hex(text)
        {
            return checked(digest);
        }
        if text.is_empty() {
            return Self::Blank;
        }
        let fault = match id_type {
            Some(IdType::Raw(kind)) => match fault_in_raw(kind, text) {
                None if text.len() > 16 || text.parse::<IdType>().is_err() => return checked(kind.digest(text)),
                fault => fault.unwrap_or_default(),
            },
            Some(IdType::Md5(_)) => "is not an MD5, which has 32 hex digits",
            None if is_uuid(text) => "is a raw id, and may be an IDFA or an OAID; say which with --id-type",
            None => "is not an MD5; for raw ids, give their type with --id-type",
        };
        if Digest::of(text).is_junk() {
            Self::Junk
        } else if text.parse::<IdType>().is_ok() {
            Self::Heading
        } else {
            Self::Bad(fault)
        }
    }
}

fn fault_in_raw(kind: IdKind, text: &str) -> Option<&'static str> {
    let is_md5 = || Digest::from_hex(text).is_some();
    let is_imei = || (14..=17).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match kind {
        _ if text.len() > limits::RAW_ID_BYTES => Some("is too long for an id"),
        _ if text.contains([',', ';', '\t']) => Some("has several columns"),
        _ if !text.bytes().all(|byte| byte.is_ascii_graphic()) => Some("has a space or a character that no id has"),
        IdKind::Idfa | IdKind::Imei if is_md5() => Some("is already an MD5; leave --id-type out"),
        IdKind::Idfa if !is_uuid(text) => Some("is not an IDFA, which is a UUID with its hyphens"),
        IdKind::Imei if !is_imei() => Some("is not an IMEI or MEID, which has 14 to 17 digits"),
        IdKind::Openid if !text.contains(':') => Some("is not of the form appid:openid"),
        _ => None,
    }
}

fn is_uuid(text: &str) -> bool {
    let fits =
        |(at, byte): (usize, u8)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}
