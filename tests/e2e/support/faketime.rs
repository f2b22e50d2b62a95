//! A server whose clock a test sets, through libfaketime.

use std::{fs, path::PathBuf, process::Command};

use super::{Node, midday_zone};

fn library() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let mut candidates = folders.chain(["/usr/lib".into()]).map(|folder| folder.join("faketime/libfaketimeMT.so.1"));
    candidates.find(|path| path.exists()).expect("libfaketime must be installed")
}

impl Node {
    /// A UTC date and time at which the clock then stands, or an offset in seconds such as `+60`.
    pub fn set_clock(&self, setting: &str) {
        self.write("clock.new", format!("{setting}\n"));
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    /// In UTC, with the clock standing at this time. Timers go on running.
    pub fn started_at(mut self, time: &str) -> Self {
        self.edit_settings(|settings| settings.replace(&midday_zone(), "UTC"));
        self.set_clock(time);
        let mut serve = self.on_the_set_clock(self.command(&["serve"]));
        serve.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        self.start(serve);
        self
    }

    pub fn on_the_set_clock(&self, mut serve: Command) -> Command {
        serve.env("LD_PRELOAD", library()).env("FAKETIME_TIMESTAMP_FILE", self.path("clock"));
        serve.envs([("FAKETIME_NO_CACHE", "1"), ("TZ", "UTC")]);
        serve
    }
}
