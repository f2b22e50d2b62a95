use super::*;

fn node_at(url: &str, more: &str) -> Node {
    Node::new(&Setup { store: format!("url = {url}\n{more}"), ..Setup::default() }, POLICY)
}

#[track_caller]
fn assert_counts_in_redis(node: Node, device: &str) {
    let node = node.started();
    assert_eq!(node.connect().count_bids(device, "wary", 5), 3, "{}", node.log());
}

#[test]
fn a_password_a_database_and_a_user_with_the_documented_rights_all_work() {
    let user = "--user rta on >pw ~rta:* +ping +eval +evalsha +asking +get +set +hget +hmget +hset +hincrby +hlen +expire +zmscore +zadd +zrem +zremrangebyscore +pttl +pexpire +hgetall +hkeys +hdel +del";
    let redis = Redis::start(&Vec::from_iter(["--requirepass", "p@ss/word#"].into_iter().chain(user.split(' '))));
    let port = redis.port;
    assert_counts_in_redis(node_at(&format!("\"redis://:p%40ss%2Fword%23@127.0.0.1:{port}/2\""), ""), "d");
    assert_counts_in_redis(node_at(&format!("\"redis://rta:pw@localhost:{port}\""), ""), "d");
    let keyspace = redis.cli(&["-a", "p@ss/word#", "info", "keyspace"]);
    assert!(keyspace.contains("db0:") && keyspace.contains("db2:"), "{keyspace}");
}

#[test]
fn a_wrong_password_is_named_in_the_log_and_never_printed() {
    let redis = Redis::start(&["--requirepass", "right"]);
    for (login, code) in [(":hunter2@", "WRONGPASS"), ("", "NOAUTH")] {
        let node = node_at(&format!("\"redis://{login}127.0.0.1:{}\"", redis.port), "").started();
        assert_eq!(node.connect().tencent("d"), FALLBACK);
        assert!(node.log().contains(code) && !node.log().contains("hunter2"), "{}", node.log());
    }
    // This one repeats the arguments of the command that it does not know.
    let redis = Redis::start(&["--rename-command", "AUTH", ""]);
    let node = node_at(&format!("\"redis://:hunter2@127.0.0.1:{}\"", redis.port), "").started();
    let said = format!("{} {:?}", node.log(), node.run(&["audience", "list", "--tenant", "shop"]));
    assert!(said.contains("unknown command") && !said.contains("hunter2"), "{said}");

    let refusal = node_at("\"redis://:hunter2#@127.0.0.1\"", "").run(&["check"]);
    assert!(!refusal.ok && refusal.stderr.contains("%23") && !refusal.stderr.contains("hunter2"), "{refusal:?}");
}

#[test]
fn tls_works_with_a_trusted_certificate_and_only_then() {
    let (folder, tls_port) = (tempfile::tempdir().unwrap(), free_port());
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let file = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (certificate, key) = (file("cert.pem", ours.cert.pem()), file("key.pem", ours.signing_key.serialize_pem()));
    let options =
        format!("--tls-port {tls_port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no");
    let _redis = Redis::start(&Vec::from_iter(options.split(' ')));
    let url = format!("\"rediss://localhost:{tls_port}\"");
    assert_counts_in_redis(node_at(&url, &format!("ca_file = {certificate:?}")), "by ca_file");

    let mut node = node_at(&url, "");
    let mut serve = node.command(&["serve"]);
    serve.env("SSL_CERT_FILE", &certificate);
    node.start(serve);
    assert_eq!(node.connect().tencent("by the system's roots"), DECIDED, "{}", node.log());

    let node = node_at(&url, &format!("ca_file = {:?}", file("other.pem", other.cert.pem()))).started();
    assert_eq!(node.connect().tencent("d"), FALLBACK);
    assert!(node.log().contains("invalid peer certificate"), "{}", node.log());
}

#[test]
fn one_live_seed_in_a_list_finds_the_whole_cluster() {
    let cluster = redis_cluster();
    let seeds = format!("[\"redis://127.0.0.1:{}\", \"redis://127.0.0.1:{}\"]", free_port(), cluster[2].port);
    let node = node_at(&seeds, "").started();
    assert_eq!(node.metric("rta_store_up", &[]), 3);
    wait_until_decided(&node);
    assert_eq!(node.metric("rta_store_errors_total", &["\"moved\""]), 0);
}
