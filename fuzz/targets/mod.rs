//! The fuzz targets. Each file tests one parser, and its header states what must hold for any input.

mod calls;
mod contract;
mod expression;
mod http;
mod import;
mod index;
mod media;
mod parts;
mod people;
mod regions;
mod reply;

use std::path::Path;

/// One parser's check, and the starting points from which the fuzzer explores it.
pub struct Target {
    pub name: &'static str,
    /// Panics if a property fails, and returns whether the parser accepted the input. The folder is for scratch.
    pub check: fn(&[u8], &Path) -> bool,
    /// Returns the inputs that the fuzzer starts from. The parser must accept more than half of them.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// The fuzzer's dictionary: tokens for it to insert, separated by `~`.
    pub words: &'static str,
    pub longest_input: usize,
}

pub static ALL: [Target; 11] = [
    http::TARGET,
    expression::TARGET,
    index::TARGET,
    parts::TARGET,
    media::TARGET,
    import::TARGET,
    reply::TARGET,
    regions::TARGET,
    calls::TARGET,
    people::TARGET,
    contract::TARGET,
];

/// Asserts that an error message is short and has no control characters, even if it quotes the input.
#[track_caller]
fn assert_printable(message: &str) {
    let is_plain = |line: &str| line.len() < 1 << 16 && !line.contains(char::is_control);
    assert!(!message.is_empty() && message.split('\n').all(is_plain), "{message:?}");
}
