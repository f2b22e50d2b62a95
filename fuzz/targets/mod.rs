//! One file for each parser, with what must hold for any input.

mod calls;
mod expression;
mod http;
mod import;
mod index;
mod media;
mod regions;
mod reply;

use std::path::Path;

pub struct Target {
    pub name: &'static str,
    /// Panics if a property fails, and returns whether the parser accepted the input. The folder is for scratch.
    pub check: fn(&[u8], &Path) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// For the fuzzer to insert, with `~` between them.
    pub words: &'static str,
    pub longest_input: usize,
}

pub static ALL: [Target; 8] = [
    http::TARGET,
    expression::TARGET,
    index::TARGET,
    media::TARGET,
    import::TARGET,
    reply::TARGET,
    regions::TARGET,
    calls::TARGET,
];

/// A message may quote its input, but must stay short and unable to drive a terminal.
#[track_caller]
fn assert_printable(message: &str) {
    let is_plain = |line: &str| line.len() < 1 << 16 && !line.contains(char::is_control);
    assert!(!message.is_empty() && message.split('\n').all(is_plain), "{message:?}");
}
