//! Decides whether a piece of text is an id of a given type. Files, tracking links, the admin API, `explain` and
//! `probe` all ask here. The ids in a medium's bid request do not come here: they are hashed as they were sent.
//!
//! Any text can be hashed, and the hash of a damaged id matches nothing without any sign. So text that cannot be an id
//! of its type is refused, and never hashed. Nothing here allocates for an id of up to 64 bytes.

use super::{Digest, IdKind, IdType, shape};
use crate::{limits, text};

/// The result of parsing text as an id of a given type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParsedId {
    Id(Digest),
    /// An id of an unusual shape. It is taken, and the user should be warned.
    Odd(Digest, IdWarning),
    /// A value that millions of devices report, or a macro that was not filled in.
    Junk,
    /// Nothing, or a word for a missing value such as `\N`.
    Missing,
    Bad(IdError),
}

/// Why an id is unusual. The message follows the quoted id in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdWarning {
    #[error("has no digits, so it may be a word")]
    Word,
    #[error("has none of the usual shapes of its type")]
    Shape,
    #[error("has 32 hex digits, so it may be an MD5 already")]
    LikeMd5,
    #[error("has a space, a comma or a quote, so it may be several values")]
    SeveralValues,
    #[error("looks masked, or cut out of a list")]
    Fragment,
}

/// Why text cannot be an id of its type. The message follows the quoted text in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    #[error("is too long for an id")]
    TooLong,
    #[error("has several columns")]
    SeveralColumns,
    #[error("has a space or a character that no id has")]
    Character,
    #[error("has brackets, a prefix or other text around the id; export the id alone")]
    Wrapped,
    #[error("is masked or cut short; export the whole id")]
    Masked,
    #[error("is an id that a spreadsheet turned into a number; export it again with the column formatted as text")]
    Number,
    #[error("is an id that a spreadsheet rounded; export it again with the column formatted as text")]
    Rounded,
    #[error("is a word, not an id")]
    Word,
    #[error("is already an MD5")]
    AlreadyMd5,
    #[error("is not an MD5, which has 32 hex digits")]
    NotMd5,
    #[error("is not an IDFA, which is a UUID with its hyphens")]
    NotIdfa,
    #[error("is not an IMEI or MEID, which has 14 to 17 digits")]
    NotImei,
    #[error("is not of the form appid:openid")]
    NotOpenid,
    #[error("stands for a missing id, and is nobody's own")]
    Placeholder,
}

impl ParsedId {
    /// Returns the digest of an id that is taken, whether it is usual or odd.
    pub fn digest(self) -> Option<Digest> {
        match self {
            Self::Id(digest) | Self::Odd(digest, _) => Some(digest),
            Self::Junk | Self::Missing | Self::Bad(_) => None,
        }
    }

    fn of(digest: Digest, oddity: Option<IdWarning>) -> Self {
        match oddity {
            _ if digest.is_junk() => Self::Junk,
            Some(oddity) => Self::Odd(digest, oddity),
            None => Self::Id(digest),
        }
    }
}

impl IdType {
    /// Reads text that the user has declared to be of this type. Padding and quotes around it do not count.
    pub fn read(self, text: &str) -> ParsedId {
        let text = trimmed(text);
        if let Self::Md5(_) = self
            && let Some(digest) = Digest::from_hex(text)
        {
            return ParsedId::of(digest, None);
        }
        if text::is_missing(text) {
            return ParsedId::Missing;
        }
        if is_placeholder(self.kind(), text) {
            return ParsedId::Junk;
        }
        let checked = match self {
            Self::Raw(kind) => check_raw(kind, text).map(|oddity| ParsedId::of(kind.digest(text), oddity)),
            Self::Md5(_) => Err(find_fault(text).unwrap_or(IdError::NotMd5)),
        };
        checked.unwrap_or_else(|fault| if Digest::of(text).is_junk() { ParsedId::Junk } else { ParsedId::Bad(fault) })
    }

    /// Reads text whose type is known only from a name, such as `imei`, which people also put over MD5s. No raw IDFA,
    /// IMEI or Android ID has 32 hex digits, so those are read as an MD5. A raw OAID or CAID may, and is hashed.
    pub fn read_raw_or_md5(self, text: &str) -> ParsedId {
        match self {
            Self::Raw(kind @ (IdKind::Idfa | IdKind::Imei | IdKind::AndroidId)) if shape::is_md5(trimmed(text)) => {
                Self::Md5(kind).read(text)
            }
            _ => self.read(text),
        }
    }
}

/// Returns the text without padding and quotes, or the `="…"` that keeps a spreadsheet from taking digits for a number.
#[inline]
pub fn trimmed(text: &str) -> &str {
    let is_plain = |end: Option<&u8>| end.is_some_and(u8::is_ascii_alphanumeric);
    if is_plain(text.as_bytes().first()) && is_plain(text.as_bytes().last()) {
        return text;
    }
    let text = if text.starts_with("=\"") { &text[1..] } else { text };
    text.trim_matches(|c: char| {
        let is_quote = matches!(c, '"' | '\'' | '`' | '“' | '”' | '‘' | '’');
        // Files that were joined with `cat` have byte order marks in the middle, and pasted text has direction marks.
        let is_invisible =
            matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{1a}');
        c.is_whitespace() || is_quote || is_invisible
    })
}

/// True if the text is a placeholder for an id that the sender did not have.
fn is_placeholder(kind: IdKind, text: &str) -> bool {
    let is_unfilled = |text: &str| text::is_macro(text) && !shape::contains_device_id(text);
    match text.split_once(':').filter(|_| kind == IdKind::Openid) {
        Some((appid, openid)) => is_unfilled(appid) || !text::is_present(openid) || Digest::of(openid).is_junk(),
        None if kind == IdKind::Uid => is_unfilled(text),
        None => {
            let is_zeros = text.bytes().all(|byte| matches!(byte, b'0' | b'-'));
            is_unfilled(text) || is_zeros || text == "-1" || text.eq_ignore_ascii_case("unknown")
        }
    }
}

/// Checks that the text can be a raw id of the kind. Returns what is unusual about it, if anything.
fn check_raw(kind: IdKind, text: &str) -> Result<Option<IdWarning>, IdError> {
    match kind {
        _ if text.len() > limits::RAW_ID_BYTES => Err(IdError::TooLong),
        IdKind::Uid | IdKind::Other => check_uid(text),
        IdKind::Openid => check_openid(text),
        _ if shape::is_rounded_number(text) => Err(IdError::Rounded),
        IdKind::Idfa | IdKind::Imei if shape::is_md5(text) => Err(IdError::AlreadyMd5),
        IdKind::Idfa if shape::is_uuid(text) => Ok(None),
        IdKind::Idfa => Err(find_fault(text).unwrap_or(IdError::NotIdfa)),
        IdKind::Imei => match text.len() {
            14 | 15 if shape::is_hex(text) => Ok(None),
            16 | 17 if shape::is_hex(text) => Ok(Some(IdWarning::Shape)),
            _ => Err(find_fault(text).unwrap_or(IdError::NotImei)),
        },
        IdKind::Oaid if shape::is_uuid(text) || matches!(text.len(), 16 | 32 | 64) && shape::is_hex(text) => Ok(None),
        // Android prints the number without its leading zeros.
        IdKind::AndroidId if (13..=16).contains(&text.len()) && shape::is_hex(text) => Ok(None),
        IdKind::AndroidId if shape::is_md5(text) => Ok(Some(IdWarning::LikeMd5)),
        IdKind::Caid if shape::is_md5(text) => Ok(None),
        IdKind::Oaid | IdKind::AndroidId | IdKind::Caid => check_unusual(kind, text).map(Some),
    }
}

/// Checks a device id that has none of its kind's usual shapes. Each maker of phones chooses its own.
fn check_unusual(kind: IdKind, text: &str) -> Result<IdWarning, IdError> {
    match find_fault(text) {
        Some(fault) => Err(fault),
        None if shape::has_digit(text) || shape::is_hex(text) && kind != IdKind::Oaid => Ok(IdWarning::Shape),
        None if kind == IdKind::Oaid => Ok(IdWarning::Word),
        None => Err(IdError::Word),
    }
}

/// Finds what rules the text out as a device id of any kind, raw or hashed.
fn find_fault(text: &str) -> Option<IdError> {
    let is_id_char = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'+' | b'/');
    if shape::is_mangled_number(text) || shape::is_grouped_number(text) {
        Some(IdError::Number)
    } else if shape::is_masked(text) {
        Some(IdError::Masked)
    } else if text.contains(BRACKETS) {
        Some(IdError::Wrapped)
    } else if text.contains([',', ';', '\t', '|']) {
        Some(IdError::SeveralColumns)
    } else if has_affix(text) {
        Some(IdError::Wrapped)
    } else if !text.trim_end_matches('=').bytes().all(is_id_char) {
        Some(IdError::Character)
    } else {
        None
    }
}

const BRACKETS: [char; 8] = ['(', ')', '[', ']', '{', '}', '<', '>'];

/// True for a whole id with more attached, such as `oaid:ID`, `b'ID`, `0xID`, `20230330_ID` or `ID.0`.
fn has_affix(text: &str) -> bool {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).or_else(|| text.strip_prefix("\\x"));
    let is_whole_id =
        |piece: &str| piece.len() < text.len() && matches!(piece.len(), 15 | 16 | 32 | 64) && shape::is_hex(piece);
    !shape::is_uuid(text) && shape::contains_uuid(text)
        || hex.is_some_and(shape::is_device_id)
        || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(is_whole_id)
}

/// Checks a uid, which is the advertiser's own id for a user and may be nearly any text.
fn check_uid(text: &str) -> Result<Option<IdWarning>, IdError> {
    let is_unpaired = |open, close| text.contains(open) != text.contains(close);
    if shape::is_mangled_number(text) {
        Err(IdError::Number)
    } else if text.contains(|c: char| c.is_control() && c != '\t' || c == char::REPLACEMENT_CHARACTER) {
        Err(IdError::Character)
    } else if text.contains(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"')) {
        Ok(Some(IdWarning::SeveralValues))
    } else if text.contains("**") || is_unpaired('(', ')') || is_unpaired('[', ']') || is_unpaired('{', '}') {
        Ok(Some(IdWarning::Fragment))
    } else {
        Ok((!text.is_ascii()).then_some(IdWarning::Shape))
    }
}

fn check_openid(text: &str) -> Result<Option<IdWarning>, IdError> {
    let halves = text.split_once(':').filter(|(appid, _)| !text::is_missing(appid));
    let (appid, openid) = halves.ok_or(IdError::NotOpenid)?;
    let is_plain = |half: &str| half.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    match [appid, openid].into_iter().find(|half| !is_plain(half)) {
        Some(half) => find_fault(half).map_or(Ok(Some(IdWarning::Shape)), Err),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "1fe9a970-efbb-29e0-0bdd-f5dbbf751ab5";
    const MD5: &str = "83e9158a4fb54c0e1ef0b238639a23ae";

    fn read(id_type: &str, text: &str) -> ParsedId {
        id_type.parse::<IdType>().unwrap().read(text)
    }

    /// Makes an id of each type in one of its usual shapes.
    fn usual_ids(random: &mut fastrand::Rng) -> [(&'static str, String); 9] {
        let mut hex = |digits: usize| String::from_iter((0..digits).map(|_| random.digit(16)));
        let uuid = [8, 4, 4, 4, 12].map(&mut hex).join("-");
        [
            ("oaid", uuid.clone()),
            ("oaid", hex(16)),
            ("oaid", hex(64).to_uppercase()),
            ("idfa", uuid.to_uppercase()),
            ("android_id", hex(16)),
            ("caid", hex(32)),
            ("md5", hex(32)),
            ("imei", format!("a0{}", hex(12))),
            ("imei", format!("86{:012}7", random.u64(..1_000_000_000_000))),
        ]
    }

    #[test]
    fn a_usual_id_is_hashed_as_a_medium_would_whatever_pads_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for (id_type, id) in (0..100).flat_map(|_| usual_ids(&mut random)) {
            let digest = id_type.parse::<IdType>().unwrap().digest(&id).unwrap();
            for form in ["@", " @\t", "\"@\"", "'@", "=\"@\"", "`@", "\u{feff}@\u{a0}", "\u{202d}@\u{202c}", "“@”"]
            {
                assert_eq!(read(id_type, &form.replace('@', &id)), ParsedId::Id(digest), "{id_type} {id} {form}");
            }
        }
    }

    #[test]
    fn a_wrapped_or_masked_id_is_never_hashed() {
        let wrappings = "(@ @) (@,1) [@] ['@'] {@} <@> b'@' u'@' Some(@) Row(id='@') id=@ id:@ 0x@ \\x@ @, @; @|@ @\\r @\\n \
                         @.0 @%20 &quot;@&quot; \\\"@\\\" 【@】 @\0 @，";
        let mut random = fastrand::Rng::with_seed(2);
        for (id_type, id) in (0..30).flat_map(|_| usual_ids(&mut random)) {
            let wrapped = wrappings.split(' ').map(|form| form.replace('@', &id));
            let masked = ["****", "xxxx", "XXXX", "...", "…", "####"].map(|mask| [&id[..4], mask, &id[8..]].concat());
            for text in wrapped.chain(masked) {
                assert!(matches!(read(id_type, &text), ParsedId::Bad(_)), "{id_type} {text}");
            }
        }
    }

    #[test]
    fn each_fault_has_its_own_cause() {
        for (id_type, text, fault) in [
            ("imei", "861007000000000", IdError::Rounded),
            ("imei", "8.61007E+14", IdError::Number),
            ("imei", "861,234,567,890,123", IdError::Number),
            ("imei", "hello", IdError::NotImei),
            ("imei", MD5, IdError::AlreadyMd5),
            ("idfa", "hello", IdError::NotIdfa),
            ("android_id", "hello", IdError::Word),
            ("caid", "hello", IdError::Word),
            ("caid", &format!("20230330_{MD5}"), IdError::Wrapped),
            ("oaid", "合计", IdError::Character),
            ("oaid", "a b", IdError::Character),
            ("md5", UUID, IdError::NotMd5),
            ("openid", "o1", IdError::NotOpenid),
            ("openid", "(wx1:o1", IdError::Wrapped),
            ("uid", "8.6E+14", IdError::Number),
            ("uid", &"u".repeat(129), IdError::TooLong),
        ] {
            assert_eq!(read(id_type, text), ParsedId::Bad(fault), "{id_type} {text}");
        }
    }

    #[test]
    fn an_odd_id_is_taken_and_marked() {
        for (id_type, text, oddity) in [
            ("oaid", "hello", IdWarning::Word),
            ("oaid", "Oaid-2", IdWarning::Shape),
            ("oaid", "q83vEjRWeJq8/+3vEjRWeA==", IdWarning::Shape),
            ("android_id", MD5, IdWarning::LikeMd5),
            ("uid", "Li Lei", IdWarning::SeveralValues),
            ("uid", "138****1234", IdWarning::Fragment),
        ] {
            assert_eq!(read(id_type, text), ParsedId::Odd(Digest::of(text), oddity), "{id_type} {text}");
        }
        for uid in ["hello", "li@example.com", "tenant:7", "861007000000000", "a|b", "000"] {
            assert_eq!(read("uid", uid), ParsedId::Id(Digest::of(uid)));
        }
    }

    #[test]
    fn junk_and_missing_values_are_not_faults_under_any_type() {
        for id_type in IdType::names() {
            for junk in ["unknown", "0", "__OAID__", "{{OAID}}", "00000000-0000-0000-0000-000000000000"] {
                assert_eq!(read(id_type, junk), ParsedId::Junk, "{id_type} {junk}");
            }
            for junk in ["Unknown", "-1"].into_iter().filter(|_| id_type != "uid") {
                assert_eq!(read(id_type, junk), ParsedId::Junk, "{id_type} {junk}");
            }
            for missing in ["", " ", "\\N", "NULL"] {
                assert_eq!(read(id_type, missing), ParsedId::Missing, "{id_type} {missing}");
            }
        }
    }

    #[test]
    fn an_md5_under_a_raw_name_is_taken_unless_a_raw_id_can_look_like_one() {
        let read = |kind| IdType::Raw(kind).read_raw_or_md5(MD5).digest();
        assert_eq!([IdKind::Imei, IdKind::Idfa, IdKind::AndroidId].map(read), [Digest::from_hex(MD5); 3]);
        assert_eq!([IdKind::Oaid, IdKind::Caid].map(read), [Some(Digest::of(MD5)); 2]);
    }
}
