//! The two sizes of a drill.

use std::{env, ffi::OsString, thread, time::Duration};

use super::Setup;

/// The file that `loadtest/drills` wants the rows in.
pub fn table_file() -> Option<OsString> {
    env::var_os("DRILL_TABLE")
}

pub fn is_full_size() -> bool {
    table_file().is_some()
}

pub fn sized<T>(quick: T, full: T) -> T {
    if is_full_size() { full } else { quick }
}

/// Lets the load run on. The quick form must not count on anything having happened meanwhile.
pub fn dwell(full_size_s: u64) {
    thread::sleep(sized(Duration::from_millis(200), Duration::from_secs(full_size_s)));
}

/// The default deadline at full size. In the quick form it is so long that a busy machine causes no fallback.
pub fn patient(setup: Setup) -> Setup {
    with_deadline(setup, "10s")
}

/// For a drill whose quick form has to wait for deadlines.
pub fn impatient(setup: Setup) -> Setup {
    with_deadline(setup, "300ms")
}

pub fn with_deadline(setup: Setup, quick: &str) -> Setup {
    Setup { channels: sized(format!("deadline = \"{quick}\""), String::new()), ..setup }
}
