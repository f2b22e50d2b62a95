//! Shows progress bars on standard error, if that is a terminal. A bar is cleared when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::files::Input;

pub(super) fn reading<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> ProgressBar {
    match inputs.into_iter().map(|input| input.bytes).sum() {
        Some(bytes) => start(ProgressBar::new(bytes), "reading {wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => start(ProgressBar::no_length(), "reading {spinner} {bytes}, {bytes_per_sec}"),
    }
}

/// Returns the bar for loading ids into Redis. The caller sets its length once the ids are sorted.
pub fn loading() -> ProgressBar {
    start(ProgressBar::no_length(), "loading into Redis {wide_bar} {human_pos} of {human_len} ids, {eta} left")
}

/// Returns a spinner for a step whose length is not known.
pub fn working(step: &str) -> ProgressBar {
    start(ProgressBar::no_length(), &format!("{step} {{spinner}} {{elapsed}}"))
}

fn start(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.tick();
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
