use super::*;

fn sized(redis: &Redis, lines: &str) -> Setup {
    Setup { store: format!("{}\n{lines}", redis.setup().store), ..Setup::default() }
}

#[test]
fn nodes_sized_differently_share_their_counts_and_another_prefix_shares_none() {
    let redis = Redis::start(&[]);
    let [small, large, apart] = ["expected_devices = 1000", "expected_devices = 900_000_000", "prefix = \"other\""]
        .map(|lines| Node::new(&sized(&redis, lines), POLICY).started());
    for n in 0..20 {
        let order = if n % 2 == 0 { [&small, &large, &apart] } else { [&large, &small, &apart] };
        assert_eq!(order.map(|node| node.connect().count_bids(&format!("d{n}"), "wary", 2)), [2, 1, 2]);
    }
}

/// Counts that a released version stored must be found by every later one.
#[test]
fn keys_have_the_documented_form_and_expire_soon_after_their_window() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), &POLICY.replace("week", "day")).started();
    assert_eq!(node.connect().count_bids("d", "wary", 2), 2);
    let today = midnight() - 86_400;
    let window = format!("rta:c1:{{428}}:d{today}");
    let bucket = format!("{window}:shop:118");
    let mut keys = Vec::from_iter(redis.cli(&["keys", "*"]).lines().map(String::from));
    keys.sort();
    assert_eq!(keys, [window.as_str(), &bucket]);
    assert_eq!(redis.cli(&["get", &window]), "175");
    let in_hex = "local all = redis.call('hgetall', KEYS[1]) \
        for n = 1, #all, 2 do all[n] = all[n]:gsub('.', function(c) return ('%02x'):format(c:byte()) end) end return all";
    let fields = redis.cli(&["eval", in_hex, "1", &bucket]).replace('\n', " ");
    assert_eq!(
        fields, "23 2 dbab260120b5 1 a8ced1572a8c 2 8efe28be73 22",
        "`#`, each cap's place, and the device's counts"
    );
    for key in keys {
        let end = jiff::Timestamp::now().as_second() + redis.cli(&["ttl", &key]).parse::<i64>().unwrap();
        assert!((295..=905).contains(&(end - today - 86_400)), "{key}");
    }
}

#[test]
fn an_overfull_bucket_is_warned_of() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), &POLICY.replace("limit = 3", "limit = 9000")).started();
    let mut medium = node.connect();
    medium.tencent("d");
    let bucket = redis.cli(&["keys", "*:d*:shop:*"]);
    redis.cli(&["eval", "for n = 1, 200 do redis.call('hset', KEYS[1], 'other' .. n, 1) end", "1", &bucket]);
    assert_eq!(medium.count_bids("d", "wary", 4200), 4200);
    assert!(node.log().contains("Raise [store] expected_devices"), "{}", node.log());
    assert_eq!(node.metric("rta_store_bucket_fields", &[]), 204);
}
