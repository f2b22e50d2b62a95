//! A pattern that picks audiences by name, such as `vip` or `promo_*`.

use std::{fmt, str::FromStr};

use crate::text;

/// A name in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePattern(String);

#[derive(Debug, thiserror::Error)]
#[error("give an audience's name, in which `*` may stand for any text")]
pub struct BadPattern;

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        let Some((start, rest)) = self.0.split_once('*') else { return self.0 == name };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
        between
            .and_then(|between| middle.split('*').try_fold(between, |left, piece| Some(left.split_once(piece)?.1)))
            .is_some()
    }
}

impl FromStr for NamePattern {
    type Err = BadPattern;

    fn from_str(pattern: &str) -> Result<Self, BadPattern> {
        let pattern = pattern.trim();
        let is_valid = !pattern.is_empty() && pattern.chars().all(|c| c == '*' || text::is_name_char(c));
        is_valid.then(|| Self(pattern.into())).ok_or(BadPattern)
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_the_rest_must_match_whole() {
        let names = ["a", "aa", "ab", "ba", "a_b_a", "标签_a"];
        for (pattern, matched) in [
            ("a", &["a"][..]),
            ("*", &names),
            ("a*", &["a", "aa", "ab", "a_b_a"]),
            ("a*a", &["aa", "a_b_a"]),
            ("*_*_*", &["a_b_a"]),
            ("标签*", &["标签_a"]),
        ] {
            let pattern: NamePattern = pattern.parse().unwrap();
            assert_eq!(Vec::from_iter(names.into_iter().filter(|name| pattern.matches(name))), matched, "{pattern}");
        }
    }
}
