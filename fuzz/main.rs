//! Fuzz targets for the parsers that we wrote. `fuzz/run` builds this with libFuzzer; `cargo test` builds it without,
//! and puts each target's seeds through it.
//!
//! The parsers are private to the library, so their source is compiled in here.

#![allow(unexpected_cfgs, reason = "fuzz/run sets `fuzzing`")]
#![allow(dead_code, unused_imports, reason = "only part of each module is a parser")]

#[path = "../src/audience/mod.rs"]
mod audience;
#[path = "../src/config/mod.rs"]
mod config;
#[path = "../src/decide/mod.rs"]
mod decide;
#[path = "../src/device/mod.rs"]
mod device;
#[path = "../src/files.rs"]
mod files;
#[path = "../src/loadtest/framing.rs"]
mod framing;
#[path = "../src/edge/http/mod.rs"]
mod http;
#[path = "../src/limits.rs"]
mod limits;
#[path = "../src/media/mod.rs"]
mod media;
#[path = "../src/text/mod.rs"]
mod text;

mod input;
mod libfuzzer;
mod targets;

fn main() {
    // Work on other threads would make an input's coverage differ from run to run.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    if cfg!(fuzzing) {
        return libfuzzer::run();
    }
    let scratch = tempfile::tempdir().unwrap();
    for target in &targets::ALL {
        let seeds = (target.seeds)();
        let accepted = seeds.iter().filter(|seed| (target.check)(seed, scratch.path())).count();
        eprintln!("{}: {accepted} of {} seeds are accepted", target.name, seeds.len());
        // Seeds that a change has left behind would keep the fuzzer at the parser's door.
        assert!(accepted * 2 > seeds.len());
    }
}
