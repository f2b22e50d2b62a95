//! Assertions that several files share.

use std::io::Read;

use super::{Medium, Node};

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

impl Node {
    /// Runs a command that must fail, and say all of these on standard error.
    #[track_caller]
    pub fn assert_fails(&self, words: &[&str], parts: &[&str]) {
        let ran = self.run(words);
        assert!(!ran.ok && !ran.stderr.contains("panicked"), "{words:?} should fail with {parts:?}: {ran:?}");
        assert_mentions(&ran.stderr, parts);
    }

    /// `check` must refuse each policy, and say the text beside it.
    #[track_caller]
    pub fn assert_refuses_each(&self, cases: &[(&str, &str)]) {
        for (policy, cause) in cases {
            self.write("tenants/shop.toml", policy);
            self.assert_fails(&["check"], &[cause]);
        }
    }
}

impl Medium {
    /// The stream ends in order, with nothing more in it. A reset fails.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0, "the server sent more");
    }
}
