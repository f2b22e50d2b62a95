//! What one piece of text in an id file is.

use super::{columns, shape};
use crate::{
    device::{Digest, IdKind, IdType},
    limits, text,
};

#[derive(Debug, PartialEq)]
pub enum Cell {
    /// Nothing, or a word for a missing value such as `\N`.
    Blank,
    /// The name of an id type, or another usual name for a column of ids.
    Heading,
    Id(Digest),
    Junk,
    /// The cause, to follow the quoted text in a sentence.
    Bad(&'static str),
}

impl Cell {
    pub fn read(text: &str, id_type: Option<IdType>) -> Self {
        let text = trimmed(text);
        if !matches!(id_type, Some(IdType::Raw(_)))
            && let Some(digest) = Digest::from_hex(text)
        {
            return Self::of(digest);
        }
        if text::is_missing(text) {
            return Self::Blank;
        }
        if text::is_macro(text) {
            return Self::Junk;
        }
        if columns::is_heading(text) {
            return Self::Heading;
        }
        let fault = match id_type {
            _ if shape::is_mangled_number(text) => {
                "is an id that a spreadsheet turned into a number; export it again with the column formatted as text"
            }
            Some(IdType::Raw(IdKind::Openid)) if lacks_openid(text) => return Self::Junk,
            Some(IdType::Raw(kind)) => match fault_in_raw(kind, text) {
                None => return Self::of(kind.digest(text)),
                Some(fault) => fault,
            },
            Some(IdType::Md5(_)) => "is not an MD5, which has 32 hex digits",
            None if shape::is_uuid(text) => "is a raw id, and may be an IDFA or an OAID; say which with --id-type",
            None => "is not an MD5; for raw ids, give their type with --id-type",
        };
        if Digest::of(text).is_junk() { Self::Junk } else { Self::Bad(fault) }
    }

    pub(super) fn of(digest: Digest) -> Self {
        if digest.is_junk() { Self::Junk } else { Self::Id(digest) }
    }
}

/// Without padding and quotes, or the `="…"` that keeps a spreadsheet from taking digits for a number.
pub fn trimmed(text: &str) -> &str {
    let text = if text.starts_with("=\"") { &text[1..] } else { text };
    // Files that were joined with `cat` have byte order marks in the middle.
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

fn lacks_openid(text: &str) -> bool {
    text.split_once(':').is_some_and(|(_, openid)| !text::is_present(openid) || Digest::of(openid).is_junk())
}

fn fault_in_raw(kind: IdKind, text: &str) -> Option<&'static str> {
    let is_imei = || (14..=17).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_appid = || text.split_once(':').is_some_and(|(appid, _)| !text::is_missing(appid));
    match kind {
        _ if text.len() > limits::RAW_ID_BYTES => Some("is too long for an id"),
        _ if text.contains([',', ';', '\t']) => Some("has several columns"),
        _ if !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"') => {
            Some("has a space or a character that no id has")
        }
        IdKind::Idfa | IdKind::Imei if shape::is_md5(text) => Some("is already an MD5; leave --id-type out"),
        IdKind::Idfa if !shape::is_uuid(text) => Some("is not an IDFA, which is a UUID with its hyphens"),
        IdKind::Imei if !is_imei() => Some("is not an IMEI or MEID, which has 14 to 17 digits"),
        IdKind::Openid if !has_appid() => Some("is not of the form appid:openid"),
        IdKind::Oaid | IdKind::AndroidId | IdKind::Caid if text.contains(['[', '{', '|', '<']) => {
            Some("is a list or a record, not one id")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, id_type: &str) -> Cell {
        Cell::read(text, id_type.parse().ok())
    }

    #[test]
    fn missing_values_macros_and_headings_are_never_raw_ids() {
        for id_type in ["oaid", "android_id", "caid", "uid", "openid", "md5", "none"] {
            for (text, cell) in [
                ("\\N", Cell::Blank),
                ("N/A", Cell::Blank),
                ("NULL", Cell::Blank),
                ("__OAID__", Cell::Junk),
                ("{{OAID}}", Cell::Junk),
                ("unknown", Cell::Junk),
                ("android_id_md5", Cell::Heading),
                ("Device_ID", Cell::Heading),
                ("user_id", Cell::Heading),
            ] {
                assert_eq!(read(text, id_type), cell, "{text} as {id_type}");
            }
        }
    }

    #[test]
    fn an_openid_needs_both_halves() {
        assert_eq!(["wx1:", "wx1:null", "wx1:\\N"].map(|text| read(text, "openid")), [const { Cell::Junk }; 3]);
        assert!(matches!(read(":o1", "openid"), Cell::Bad(_)));
        assert_eq!(read("wx1:o1", "openid"), Cell::Id(Digest::of("wx1:o1")));
    }

    #[test]
    fn a_spreadsheets_number_is_told_from_hex_with_an_e() {
        for text in ["8.6E+14", "8,61235E+14", "9e+14", "861234567890123.0"] {
            assert!(matches!(read(text, "uid"), Cell::Bad(cause) if cause.contains("spreadsheet")), "{text}");
        }
        assert_eq!(read("8612345678901e14", "android_id"), Cell::Id(Digest::of("8612345678901e14")));
    }
}
