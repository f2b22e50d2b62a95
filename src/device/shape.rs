//! Tests what a piece of text looks like, such as an MD5, a UUID or a time, with no knowledge of where it came from.

use super::Digest;

pub fn is_md5(text: &str) -> bool {
    Digest::from_hex(text).is_some()
}

pub fn is_uuid(text: &str) -> bool {
    let fits =
        |(at, byte): (usize, u8)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// True if a whole UUID stands anywhere in the text.
pub fn contains_uuid(text: &str) -> bool {
    text.match_indices('-').any(|(at, _)| at >= 8 && text.get(at - 8..at + 28).is_some_and(is_uuid))
}

/// True if a UUID or a long run of hex digits stands anywhere in the text.
pub fn contains_device_id(text: &str) -> bool {
    contains_uuid(text) || text.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 14)
}

/// True if part of the text was hidden or cut off, as in `8610****1234`, `1fe9xxxx1ab5` or `1fe9a970…`.
pub fn is_masked(text: &str) -> bool {
    let is_hex_or_mask = |byte: u8| byte.is_ascii_hexdigit() || matches!(byte, b'-' | b'x' | b'X');
    text.contains(['*', '…', '＊', '•'])
        || text.contains("...")
        || text.contains("###")
        || (text.contains("xxx") || text.contains("XXX")) && text.bytes().all(is_hex_or_mask)
}

/// True for `861007000000000`, which is what `8.61007E+14` becomes when its cell is formatted as a number again.
/// A real IMEI ends in its six-digit serial number and a check digit, and those are not all zero.
pub fn is_rounded_number(text: &str) -> bool {
    (14..=17).contains(&text.len()) && text.ends_with("0000000") && is_number(text)
}

/// True for the shapes that nearly all device ids have, raw or hashed, and that no title has.
pub fn is_device_id(text: &str) -> bool {
    is_uuid(text) || text.len() >= 14 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) || is_mangled_number(text)
}

/// True for a long id that was stored as a floating-point number: `8.6E+14`, `8,6E+14` or `861234567890123.0`.
pub fn is_mangled_number(text: &str) -> bool {
    if let Some((whole, "0" | "00")) = text.split_once('.') {
        return whole.len() >= 14 && is_number(whole);
    }
    // Without a point or a sign, the same letters are good hex.
    text.contains(['.', '+'])
        && text.split_once(['E', 'e']).is_some_and(|(mantissa, exponent)| {
            mantissa.split(['.', ',']).all(is_number) && is_number(exponent.trim_start_matches('+'))
        })
}

/// True for `861,234,567,890,123`, with commas, points or spaces between the thousands.
pub fn is_grouped_number(text: &str) -> bool {
    let groups = || text.split([',', '.', ' ', '\u{a0}', '\u{202f}']);
    groups().count() >= 5 && groups().all(is_number) && groups().skip(1).all(|group| group.len() == 3)
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

/// True for Unix seconds or milliseconds, or a date in digits with or without a time of day.
pub fn is_time(text: &str) -> bool {
    if is_number(text) {
        return matches!((text.len(), text.as_bytes()[0]), (10 | 13, b'1' | b'2')) || is_compact_date(text);
    }
    if is_mangled_number(text) {
        return ["+09", "+9", "+12"].iter().any(|exponent| text.ends_with(exponent));
    }
    let is_date_char = |c: char| c.is_ascii_digit() || "-/.:+ TZAPM年月日".contains(c);
    (8..=35).contains(&text.len()) && has_digit(text) && text.chars().all(is_date_char)
}

fn is_compact_date(digits: &str) -> bool {
    matches!(digits.len(), 8 | 14) && digits.starts_with("20") && ("01"..="12").contains(&&digits[4..6])
}
