//! Tests of refunds that arrive after the state of Redis has changed. A refund takes back the counts of a bid that was
//! never sent.

use super::*;

/// Strategy 2 only looks a device up, so it never has anything to refund.
const POLICY: &str = r#"
live.seen.expires = "1h"
caps.daily = { count = "bid", limit = 3, per = "day" }
strategies.capped = { ids.bytedance = 1, caps = ["daily"] }
strategies.reading = { ids.bytedance = 2, audience = "seen" }
strategies.spaced = { ids.bytedance = 3, repeat_gap = "1h" }
strategies.both = { ids.bytedance = 4, repeat_gap = "1h", caps = ["daily"] }
"#;

/// A bid on device `d` that Redis has granted. Its reply is behind requests that wait for a frozen shard.
struct UnsentBid {
    cluster: [Redis; 3],
    /// The index of the shard that has the device.
    owner: usize,
    node: Node,
    other_node: Node,
    medium: Option<Medium>,
}

impl UnsentBid {
    fn new(strategy: u64) -> Self {
        let cluster = redis_cluster();
        let owner = owner_of_d(&cluster);
        let node = Node::new(&cluster[0].setup(), POLICY).started();
        let other_node = Node::new(&cluster[0].setup(), POLICY).started();
        cluster[(owner + 1) % 3].process.signal(Signal::STOP);
        let mut medium = node.connect();
        let lookups = (0..20).map(|n| bytedance_request(&format!("ahead-{n}"), &[2]));
        for request in lookups.chain([bytedance_request("d", &[strategy])]) {
            medium.send(http_post("bytedance", &request.encode()));
        }
        wait_for("the grant", || cluster[owner].cli(&["info", "commandstats"]).contains("cmdstat_eval:"));
        Self { cluster, owner, node, other_node, medium: Some(medium) }
    }

    fn redis(&self) -> &Redis {
        &self.cluster[self.owner]
    }

    fn reset_connection(&mut self) {
        self.medium.take().unwrap().reset();
        self.cluster[(self.owner + 1) % 3].process.signal(Signal::CONT);
    }

    fn wait_for_refund(&self, result: &str) {
        wait_for("the refund", || self.node.metric("rta_store_refunds_total", &[]) == 1);
        assert_eq!(self.node.metric("rta_store_refunds_total", &[result]), 1);
    }

    fn bids_elsewhere(&self, strategy: u64, requests: usize) -> usize {
        let mut medium = self.other_node.connect();
        (0..requests).map(|_| medium.bytedance("d", &[strategy]).len()).sum()
    }
}

#[test]
fn a_refund_leaves_the_gap_that_another_node_has_started_since() {
    let mut bid = UnsentBid::new(3);
    let gap = bid.redis().cli(&["keys", "*:g1:*"]);
    assert_eq!(bid.redis().cli(&["pexpire", &gap, "1"]), "1");
    wait_for("the first gap to end", || bid.bids_elsewhere(3, 1) == 1);
    bid.reset_connection();
    bid.wait_for_refund("made");
    assert_eq!(bid.redis().cli(&["exists", &gap]), "1");
}

#[test]
fn a_refund_after_a_flush_stores_nothing() {
    let mut bid = UnsentBid::new(4);
    bid.redis().cli(&["flushall"]);
    bid.reset_connection();
    bid.wait_for_refund("made");
    assert_eq!(bid.redis().cli(&["dbsize"]), "0");
}

#[test]
fn a_refund_is_dropped_if_the_server_may_have_restarted_since_its_claim() {
    let mut bid = UnsentBid::new(1);
    bid.redis().cli(&["flushall"]);
    bid.redis().cli(&["client", "kill", "type", "normal"]);
    for node in [&bid.node, &bid.other_node] {
        wait_for("the loss", || node.metric("rta_store_errors_total", &["kind=\"connection\""]) > 0);
    }
    wait_for("a bid", || bid.bids_elsewhere(1, 1) == 1);
    bid.reset_connection();
    bid.wait_for_refund("lost");
    assert_eq!(bid.bids_elsewhere(1, 5), 2);
}

#[test]
fn a_refund_is_dropped_if_another_primary_has_taken_over_its_slot() {
    let mut bid = UnsentBid::new(1);
    Migration::begin(bid.redis(), &bid.cluster[(bid.owner + 2) % 3]).finish();
    bid.reset_connection();
    bid.wait_for_refund("lost");
    assert_eq!(bid.bids_elsewhere(1, 5), 2);
}

#[test]
fn a_refund_waits_for_a_server_that_refuses_writes_for_a_moment() {
    let mut bid = UnsentBid::new(1);
    make_saves_fail(bid.redis());
    bid.reset_connection();
    wait_for("a refusal", || bid.node.metric("rta_store_errors_total", &["misconf"]) > 0);
    bid.redis().cli(&["config", "set", "save", ""]);
    bid.wait_for_refund("made");
    assert_eq!(bid.bids_elsewhere(1, 5), 3);
}

#[test]
fn a_refund_reaches_a_gap_and_a_count_that_a_migration_has_put_on_two_nodes() {
    let mut bid = UnsentBid::new(4);
    let migration = Migration::begin(bid.redis(), &bid.cluster[(bid.owner + 2) % 3]);
    migration.move_keys("*:g1:*");
    bid.reset_connection();
    bid.wait_for_refund("made");
    assert_eq!([bid.bids_elsewhere(4, 2), bid.bids_elsewhere(1, 5)], [1, 2]);
}
