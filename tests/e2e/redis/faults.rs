//! Tests of caps, refunds and deadlines while Redis is slow, frozen, full or down.

use super::*;

#[test]
fn a_late_grant_is_refunded_unless_the_fallback_bid_and_work_behind_it_is_never_sent() {
    let redis = Redis::start(&[]);
    let node = Node::new(&with_deadline(redis.setup(), "500ms"), POLICY).started();
    let mut medium = node.connect();
    assert_eq!(medium.tencent("d"), DECIDED);

    redis.process.signal(Signal::STOP);
    let reply = medium.call("tencent", &tencent_request("d"));
    assert_eq!((tencent_bids(&reply), reply.number(7)), (FALLBACK.map(String::from).into(), None));
    assert_eq!(medium.tencent("behind"), FALLBACK);
    redis.process.signal(Signal::CONT);
    wait_for("the refund", || node.metric("rta_store_refunds_total", &["made"]) == 1);

    let other = Node::new(&redis.setup(), POLICY).started();
    let mut medium = other.connect();
    assert_eq!([(); 3].map(|()| medium.tencent("d")), [&DECIDED[..], &["free", "wary"], &["free"]]);
    assert_eq!(medium.count_bids("behind", "wary", 5), 3);
    assert_eq!(node.metric("rta_store_local_counts", &[]), 1, "only the fallback bid that Redis never saw");
}

#[test]
fn a_bid_whose_connection_was_reset_uses_up_no_cap() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), POLICY).started();
    assert_eq!(node.connect().tencent("d"), DECIDED);
    redis.process.signal(Signal::STOP);
    let mut medium = node.connect();
    medium.send(http_post("tencent", &tencent_request("d").encode()));
    wait_for("a waiting request", || node.metric("rta_waiting_requests", &[]) == 1);
    medium.reset();
    redis.process.signal(Signal::CONT);
    wait_for("the refund", || node.metric("rta_store_refunds_total", &["made"]) == 1);
    assert_eq!(node.connect().count_bids("d", "wary", 5), 2);
}

#[test]
fn fallback_bids_keep_to_the_cap_through_an_outage_and_after_it() {
    let port = free_port();
    let setup = Setup { store: format!("url = \"redis://127.0.0.1:{port}\""), ..Setup::default() };
    let node = Node::new(&setup, POLICY).started();
    assert_eq!((0..8).map(|_| node.connect().count_bids("all", "eager", 1)).sum::<usize>(), 3);
    assert_eq!(node.connect().tencent("one"), FALLBACK);
    assert_eq!(node.metric("rta_requests_total", &["degraded=\"store\""]), 9);

    let redis = Redis::start_on(port, &[]);
    wait_until_decided(&node);
    assert_eq!(["all", "one"].map(|device| node.connect().count_bids(device, "eager", 5)), [0, 2]);

    drop(redis);
    wait_for("the shard to be down", || node.metric("rta_store_up", &[]) == 0);
    assert_eq!(
        (node.connect().tencent("new"), node.admin("GET", "/readyz").0),
        (FALLBACK.map(String::from).into(), 200)
    );
    let _restarted = Redis::start_on(port, &[]);
    wait_until_decided(&node);
}

#[test]
fn a_frozen_primary_costs_only_its_own_devices_and_they_stop_waiting() {
    let cluster = redis_cluster();
    let node = Node::new(&with_deadline(cluster[0].setup(), "500ms"), POLICY).started();
    cluster[0].process.signal(Signal::STOP);
    let mut medium = node.connect();
    let fallbacks = (0..300).filter(|n| medium.tencent(&format!("d{n}")) == FALLBACK).count() as u64;
    assert!((70..130).contains(&fallbacks), "{fallbacks}");
    assert_eq!(node.metric("rta_fallbacks_total", &[]), fallbacks);
    assert!(node.metric("rta_fallbacks_total", &["unavailable"]) >= fallbacks - 2, "the breaker must be open");
    assert_eq!(node.metric("rta_store_up", &[]), 2);
    cluster[0].process.signal(Signal::CONT);
    wait_until_decided(&node);
}

#[test]
fn deadlines_fire_in_order_on_a_worker_that_never_idles() {
    let redis = Redis::start(&[]);
    let setup = Setup { server: "workers = 1".into(), ..with_deadline(redis.setup(), "200ms") };
    let mut node = Node::new(&setup, POLICY);
    node.start(node.command(&["serve"]));
    redis.process.signal(Signal::STOP);

    let pings = http_post("tencent", &Message::default().with_number(2, 1).encode()).repeat(500);
    let mut flood = node.connect();
    let mut medium = node.connect();
    let mut drain = flood.0.get_ref().try_clone().unwrap();
    let answered = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut drain, &mut std::io::sink()));
        let flooder = scope.spawn(|| {
            let outlasted = (0..20_000).any(|_| {
                flood.send(&pings);
                answered.load(std::sync::atomic::Ordering::Relaxed)
            });
            flood.0.get_ref().shutdown(std::net::Shutdown::Both).unwrap();
            outlasted
        });
        // Every second request has no id, so its reply is ready long before that of the request in front of it.
        let requests =
            (0..40).map(|n| if n % 2 == 0 { tencent_request(&n.to_string().repeat(3)) } else { Message::default() });
        medium.send(requests.flat_map(|request| http_post("tencent", &request.encode())).collect::<Vec<_>>());
        let bids = Vec::from_iter((0..40).map(|_| tencent_bids(&medium.receive_message()).len()));
        answered.store(true, std::sync::atomic::Ordering::Relaxed);
        assert_eq!(bids, [2, 0].repeat(20));
        assert!(flooder.join().unwrap(), "the fallbacks came only once the flood had ended");
    });
}

#[test]
fn lost_scripts_are_sent_again_and_a_full_server_means_fallback_with_its_cause() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), POLICY).started();
    let mut medium = node.connect();
    for _ in 0..3 {
        redis.cli(&["script", "flush"]);
        assert_eq!(medium.tencent("d"), DECIDED);
    }
    assert_eq!(medium.tencent("d"), ["free"]);
    assert_eq!(node.metric("rta_store_errors_total", &["noscript"]), 2, "the first call carries the script");

    redis.cli(&["config", "set", "maxmemory", "1"]);
    assert_eq!(medium.tencent("new"), FALLBACK);
    assert_eq!(node.metric("rta_store_errors_total", &["\"oom\""]), 1);
    assert!(node.log().contains("OOM"), "{}", node.log());
    redis.cli(&["config", "set", "maxmemory", "0"]);
    wait_until_decided(&node);
}
