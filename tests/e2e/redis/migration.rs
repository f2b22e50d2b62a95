use super::*;

#[test]
fn counts_follow_their_slot_through_every_stage_of_a_migration() {
    let cluster = redis_cluster();
    let node = Node::new(&cluster[0].setup(), &POLICY.replace("limit = 3", "limit = 5")).started();
    let mut medium = node.connect();
    assert_eq!(medium.tencent("d"), DECIDED);
    let errors = |kind: &str| node.metric("rta_store_errors_total", &[&format!("kind=\"{kind}\"")]);

    let source = cluster.iter().find(|redis| redis.cli(&["dbsize"]) != "0").unwrap();
    let target = cluster.iter().find(|redis| redis.port != source.port).unwrap();
    let keys = source.cli(&["keys", "*"]);
    let slot = source.cli(&["cluster", "keyslot", keys.lines().next().unwrap()]);
    let [source_id, target_id] = [source, target].map(|redis| redis.cli(&["cluster", "myid"]));
    let migrate =
        |key: &str| assert_eq!(source.cli(&["migrate", "127.0.0.1", &target.port.to_string(), key, "0", "5000"]), "OK");
    assert_eq!(target.cli(&["cluster", "setslot", &slot, "importing", &source_id]), "OK");
    assert_eq!(source.cli(&["cluster", "setslot", &slot, "migrating", &target_id]), "OK");
    assert_eq!(medium.tencent("d"), DECIDED, "no key has moved");

    let day_bucket = source.cli(&["keys", "*:d*:shop:*"]);
    migrate(&day_bucket);
    medium.send(http_post("tencent", &tencent_request("d").encode()));
    wait_for("TRYAGAIN", || errors("tryagain") > 0);
    keys.lines().filter(|key| *key != day_bucket).for_each(migrate);
    assert_eq!(tencent_bids(&medium.receive_message()), DECIDED, "its keys were on two nodes for a while");

    assert_eq!(medium.tencent("d"), DECIDED, "all keys have moved");
    assert!(errors("ask") > 0);

    for redis in [target, source] {
        assert_eq!(redis.cli(&["cluster", "setslot", &slot, "node", &target_id]), "OK");
    }
    assert_eq!(medium.count_bids("d", "wary", 4), 1, "the slot has moved");
    assert_eq!((errors("moved"), node.metric("rta_fallbacks_total", &[])), (1, 0));
}
