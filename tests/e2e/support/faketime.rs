//! A server whose clock a test sets, through libfaketime.

use std::{fs, path::PathBuf, process::Command};

use super::Node;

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

    pub fn on_the_set_clock(&self, mut serve: Command) -> Command {
        serve.env("LD_PRELOAD", library()).env("FAKETIME_TIMESTAMP_FILE", self.path("clock"));
        serve.envs([("FAKETIME_NO_CACHE", "1"), ("TZ", "UTC")]);
        serve
    }
}
