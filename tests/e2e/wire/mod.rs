//! Tests of TLS and HTTP/2, with curl, h2load and openssl as the clients.

mod frames;
mod huawei;
mod options;
mod upgrades;

use std::process::Command;

use crate::support::*;

const POLICY: &str = r#"
track_keys = ["k"]
partners.p = {}
caps.daily = { count = "bid", limit = 1000, per = "day" }
strategies.capped = { ids.tencent = "capped", caps = ["daily"] }
strategies.free = { ids.tencent = "free" }
"#;

/// Each way to connect, with curl's options for it and the HTTP version that curl then reports.
const WIRES: [(&str, &str, &str); 6] = [
    ("http", "--http1.1", "1.1"),
    ("http", "--http2-prior-knowledge", "2"),
    ("https", "--http1.1 --tls-max 1.2", "1.1"),
    ("https", "--no-alpn --tlsv1.3", "1.1"),
    ("https", "--http2 --tls-max 1.2", "2"),
    ("https", "--http2 --tlsv1.3", "2"),
];

/// Returns a certificate and its key. It is for an IP address, for which clients send no server name.
fn new_certificate() -> [String; 2] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    [made.cert.pem(), made.signing_key.serialize_pem()]
}

/// Returns a node with TLS that has not been started.
fn with_tls(setup: &Setup, policy: &str) -> Node {
    let node = Node::new(setup, policy).with_settings("", "[server.tls]\ncert_file = 'cert.pem'\nkey_file = 'key.pem'");
    ["cert.pem", "key.pem"].into_iter().zip(new_certificate()).for_each(|(file, pem)| node.write(file, pem));
    node.write("request", tencent_request("d").encode());
    node
}

fn run(node: &Node, program: &str, words: &str) -> (bool, String) {
    let mut command = Command::new(program);
    let output = command
        .args(words.split_whitespace())
        .current_dir(node.folder.path())
        .stdin(std::process::Stdio::null())
        .output();
    let output = output.unwrap_or_else(|error| panic!("{program} must be installed: {error}"));
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

/// Runs curl, and returns the reply's status and HTTP version as one text, and its body.
fn curl(node: &Node, scheme: &str, words: &str, path: &str) -> (String, Vec<u8>) {
    let common = "-sS --noproxy * -m 30 --cacert cert.pem -o body -w %{http_code}:%{http_version}";
    let said = run(node, "curl", &format!("{common} {words} {scheme}://127.0.0.1:{}{path}", node.port)).1;
    (said, std::fs::read(node.path("body")).unwrap_or_default())
}

fn h2load(node: &Node, scheme: &str, words: &str) -> String {
    run(node, "h2load", &format!("-d request -N 30 {words} {scheme}://127.0.0.1:{}/rta/tencent", node.port)).1
}

#[test]
fn one_port_serves_every_route_and_limit_on_every_wire() {
    let node = with_tls(&Setup::default(), POLICY).started();
    let padded = |bytes: usize| {
        tencent_request("d").with_bytes(99, vec![0; bytes - tencent_request("d").encode().len() - 5]).encode()
    };
    node.write("largest", padded(256 << 10));
    node.write("too-large", padded((256 << 10) + 1));
    node.write("long-header", format!("X: {}", "x".repeat(33 << 10)));
    for (scheme, wire, version) in WIRES {
        let call = |words: &str, path: &str, status: u16| {
            let (said, body) = curl(&node, scheme, &format!("{wire} {words}"), path);
            assert_eq!(said, format!("{status}:{version}"), "{scheme} {wire} {words} {path}");
            body
        };
        for file in ["request", "largest"] {
            let reply = call(&format!("--data-binary @{file}"), "/rta/tencent", 200);
            assert_eq!(tencent_bids(&Message::decode(&reply)), ["capped", "free"]);
        }
        assert_eq!(call("", "/track/tencent/click?key=k&strategy=free", 200), br#"{"ret":0}"#);
        call(&format!("-D head -H Cookie:a=b -H Cookie:uid={}", md5("u")), "/sync/shop/p?id=x", 200);
        assert_mentions(&std::fs::read_to_string(node.path("head")).unwrap(), &[&md5("u"), "mapped"]);
        call("", "/rta/tencent", 405);
        call("-d x", "/rta/other", 404);
        call("--data-binary @too-large", "/rta/tencent", 413);
        call("-d x -H @long-header", "/rta/tencent", 431);
    }
    assert_eq!(node.metric("rta_clicks_total", &[]), WIRES.len() as u64);
    let (is_ok, said) =
        run(&node, "openssl", &format!("s_client -connect 127.0.0.1:{} -tls1_1 -cipher DEFAULT@SECLEVEL=0", node.port));
    assert!(!is_ok && said.contains("alert"), "{said}");
    assert_eq!(node.metric("rta_tls_failed_handshakes_total", &[]), 1);
}

fn a_cap_is_exact_under_many_streams_and_pipelines(setup: &Setup) {
    let node = with_tls(setup, POLICY).started();
    for (scheme, words) in [("https", "-m 200"), ("http", "-m 32"), ("https", "--h1 -m 200")] {
        assert_mentions(&h2load(&node, scheme, &format!("-n 2000 -c 4 {words}")), &["2000 succeeded", "2000 2xx"]);
    }
    assert_eq!(["capped", "free"].map(|name| node.metric("rta_bids_total", &[&format!("\"{name}\"")])), [1000, 6000]);
    assert_eq!(node.metric("rta_http2_requests_total", &[]), 4000);
    wait_for("the connections to close", || node.metric("rta_connections", &[]) == 0);
}

crate::on_both_stores!(a_cap_is_exact_under_many_streams_and_pipelines);

#[test]
fn the_deadline_holds_on_every_wire_while_redis_is_frozen() {
    let redis = Redis::start(&[]);
    for (scheme, wire, _) in WIRES {
        let node = with_tls(&Setup { channels: "deadline = '50ms'".into(), ..redis.setup() }, POLICY).started();
        redis.process.signal(Signal::STOP);
        let reply = curl(&node, scheme, &format!("{wire} --data-binary @request"), "/rta/tencent").1;
        redis.process.signal(Signal::CONT);
        assert_eq!(tencent_bids(&Message::decode(&reply)), ["free"]);
        assert_eq!(node.metric("rta_requests_total", &["degraded=\"none\""]), 0);
    }
}

#[test]
fn a_renewed_certificate_is_taken_up_and_half_of_one_is_not() {
    let node = with_tls(&Setup::default(), POLICY).started();
    let is_trusted =
        |file: &str| curl(&node, "https", &format!("--cacert {file} -d x"), "/rta/tencent").0.starts_with("200");
    std::fs::copy(node.path("cert.pem"), node.path("old.pem")).unwrap();
    let [certificate, key] = new_certificate();
    node.write("cert.pem", certificate);
    wait_for("a refusal", || node.metric("rta_tls_certificate_refused", &[]) == 1);
    assert!(is_trusted("old.pem") && !is_trusted("cert.pem"));
    node.assert_fails(&["check"], &["key.pem is not the key of the first certificate in", "cert.pem"]);
    node.write("key.pem", key.replace('\n', "\r\n"));
    wait_for("the new one", || is_trusted("cert.pem"));
    assert_eq!(node.metric("rta_tls_certificate_refused", &[]), 0);
    node.write("key.pem", "-----BEGIN PRIVATE KEY-----\nnot base64 but secret");
    node.assert_fails(&["serve", "--takeover"], &["key.pem has no unencrypted private key"]);
}

#[test]
fn a_channel_takes_requests_only_from_its_ranges_on_any_wire() {
    let setup = Setup { channels: "allow = ['127.0.1.0/24', '127.0.0.9', '2001:db8::/32']".into(), ..Setup::default() };
    let node = with_tls(&setup, POLICY).started();
    for (scheme, wire, version) in WIRES {
        for (from, status) in [("127.0.1.255", 200), ("127.0.0.9", 200), ("127.0.0.1", 403), ("127.0.2.0", 403)] {
            let words = format!("{wire} --interface {from} -H X-Forwarded-For:127.0.0.9 -d x");
            assert_eq!(curl(&node, scheme, &words, "/rta/tencent").0, format!("{status}:{version}"), "{from}");
        }
    }
    assert_eq!(node.connect().track("tencent/click?key=k&strategy=free"), 0, "events may come from devices");
    node.edit_settings(|settings| settings.replace("127.0.1.0/24", "127.0.1.0/2"));
    node.assert_fails(&["check"], &["`127.0.1.0/2` is not an address or a network"]);
}

#[test]
fn a_client_that_offers_every_curve_gets_the_cheap_one_that_it_began_with() {
    let node = with_tls(&Setup::default(), POLICY).started();
    let said = run(&node, "openssl", &format!("s_client -groups X25519:P-256:P-384 -connect 127.0.0.1:{}", node.port));
    assert_mentions(&said.1, &["Temp Key: X25519"]);
}
