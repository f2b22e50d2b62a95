//! What a piece of text looks like, with no knowledge of its column.

use crate::device::Digest;

pub fn is_md5(text: &str) -> bool {
    Digest::from_hex(text).is_some()
}

pub fn is_uuid(text: &str) -> bool {
    let fits =
        |(at, byte): (usize, u8)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}

/// The shapes that nearly all device ids have, raw or hashed, and that no title has.
pub fn is_device_id(text: &str) -> bool {
    is_uuid(text) || text.len() >= 14 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) || is_mangled_number(text)
}

/// `8.6E+14`, `8,6E+14` or `861234567890123.0`: a long id after it was stored as a floating-point number.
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

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

/// Unix seconds or milliseconds, or a date in digits with or without a time of day.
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
