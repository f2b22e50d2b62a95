//! What is particular to Redis.

mod access;
mod faults;
mod hot_keys;
mod layout;
mod migration;
mod remote;
mod stored_audiences;

use crate::support::*;

/// `eager` and `wary` have caps of their own and differ in their fallback. `free` needs no store.
const POLICY: &str = r#"
[caps.eager]
count = "bid"
limit = 3
per = "day"

[caps.wary]
count = "bid"
limit = 3
per = "week"

[strategies.eager]
ids = { tencent = "eager" }
caps = ["eager"]
fallback = "bid"

[strategies.wary]
ids = { tencent = "wary" }
caps = ["wary"]

[strategies.free]
ids = { tencent = "free" }
"#;

const DECIDED: [&str; 3] = ["eager", "free", "wary"];
const FALLBACK: [&str; 2] = ["eager", "free"];

fn with_deadline(setup: Setup, deadline: &str) -> Setup {
    Setup { channels: format!("deadline = \"{deadline}\"\nbid_cache_time = \"6h\""), ..setup }
}

fn wait_until_decided(node: &Node) {
    let (mut medium, mut devices) = (node.connect(), 0..);
    wait_for("real decisions", || (&mut devices).take(20).all(|n| medium.tencent(&format!("probe-{n}")) == DECIDED));
}
