//! The admin listener's figures.

use std::{fs::File, process::Command};

use crate::support::*;

const POLICY: &str = r#"
[caps.daily]
count = "bid"
limit = 2
per = "day"
[strategies.'say "hi" \ 你好']
ids = { tencent = "s", bytedance = 1 }
caps = ["daily"]
"#;
const STRATEGY: &str = r#"strategy="say \"hi\" \\ 你好""#;

fn assert_promtool_passes(node: &Node) {
    node.write("page.txt", node.admin("GET", "/metrics").1);
    let page = File::open(node.path("page.txt")).unwrap();
    let checked = Command::new("promtool").args(["check", "metrics"]).stdin(page).output();
    let checked = checked.expect("promtool must be installed");
    assert!(checked.status.success(), "{checked:?}");
}

fn assert_requests_are_counted(node: &Node) {
    let mut medium = node.connect();
    assert_eq!(medium.count_bids("a", "s", 5), 2);
    assert_eq!(medium.bytedance("a", &[1]), [1]);
    medium.call("tencent", &Message::default().with_number(2, 1));
    medium.send([http_post("tencent", b"\xff"), http_post("nowhere", b"")].concat());
    assert_eq!([medium.receive().status, medium.receive().status], [200, 404]);

    let tencent = "channel=\"tencent\"";
    for (outcome, count) in [("bid", 2), ("no_bid", 3), ("ping", 1), ("invalid", 1)] {
        let labels = [tencent, &format!("outcome=\"{outcome}\""), "degraded=\"none\""];
        assert_eq!(node.metric("rta_requests_total", &labels), count, "{outcome}");
    }
    assert_eq!(node.metric("rta_requests_total", &[]), 8);
    assert_eq!(node.metric("rta_request_duration_seconds_count", &[tencent]), 7);
    assert_eq!(node.metric("rta_request_duration_seconds_bucket", &["le=\"+Inf\""]), 8);
    assert_eq!(node.metric("rta_bids_total", &[tencent, "tenant=\"shop\"", STRATEGY]), 2);
    assert_eq!(node.metric("rta_http_errors_total", &["status=\"404\""]), 1);
    assert_eq!(node.metric("rta_fallbacks_total", &[]), 0);
    assert_eq!(node.metric("rta_connections", &[]), 1);
    drop(medium);
    wait_for("the connection to be counted out", || node.metric("rta_connections", &[]) == 0);
    assert_promtool_passes(node);
}

#[test]
fn every_request_is_counted_once_with_the_embedded_store() {
    assert_requests_are_counted(&Node::new(&Setup::default(), POLICY).started());
}

#[test]
fn with_redis_there_are_also_figures_by_shard_and_for_the_cache_and_fallbacks() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), POLICY).started();
    wait_for("Redis to be connected", || node.metric("rta_store_partitions_up", &[]) == 1024);
    assert_requests_are_counted(&node);
    let shard = format!("shard=\"127.0.0.1:{}\"", redis.port);
    assert!(node.metric("rta_store_duration_seconds_count", &[&shard]) >= 3);
    assert!(node.metric("rta_hot_cache_hits_total", &[]) >= 2);

    drop(redis);
    wait_for("the outage to show", || node.metric("rta_store_up", &[&shard]) == 0);
    assert!(node.connect().tencent("b").is_empty());
    assert_eq!(node.metric("rta_requests_total", &["outcome=\"no_bid\"", "degraded=\"store\""]), 1);
    assert_eq!(node.metric("rta_fallbacks_total", &[]), 1);
    assert_eq!([node.admin("GET", "/healthz").0, node.admin("GET", "/readyz").0], [200, 200]);
    assert_promtool_passes(&node);
}

#[test]
fn reloads_show_their_result_and_keep_the_counts_of_bids() {
    let node = Node::new(&Setup::default(), POLICY).started();
    assert_eq!(node.connect().tencent("a"), ["s"]);
    node.run_ok(&["reload"]);
    assert_eq!(node.metric("rta_last_reload_successful", &[]), 1);
    // A refused tenant's name is whatever its file is called.
    node.write("tenants/a \"b\"\n.toml", "");
    node.assert_fails(&["reload"], &["cannot name a tenant"]);
    assert_eq!(node.metric("rta_last_reload_successful", &[]), 0);
    assert_eq!(["result=\"ok\"", "result=\"failed\""].map(|label| node.metric("rta_reloads_total", &[label])), [1, 1]);
    assert_eq!(node.metric("rta_tenant_refused", &[]), 1);
    assert_eq!(node.metric("rta_bids_total", &[]), 1);
    assert_promtool_passes(&node);
}
