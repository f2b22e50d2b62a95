//! Tests that the admin API matches the OpenAPI description that it serves.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use super::*;

#[test]
fn the_server_has_exactly_the_described_routes_with_their_rights_and_replies() {
    let redis = Redis::start(&[]);
    let node = agency(&redis.setup(), "[hot_devices]\nrate = 1").with_settings("policies = 'redis'", "").answering();
    let description = node.api(SHOP, "GET /v1/openapi.json", "").1;
    let operations = description["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        ["get", "post"]
            .into_iter()
            .filter(|method| item[method].is_object())
            .map(move |method| (method, path, &item[method]))
    });
    let name = |method: &str, path: &str| format!("{} {path}", method.to_uppercase());
    let described = operations
        .clone()
        .map(|(method, path, _)| name(method, path).replace("{tenant}", "T").replace("{audience}", "NAME"));
    let listed = node.api(SHOP, "GET /nothing", "").1["error"].take();
    let listed = listed.as_str().unwrap().split_once("there are ").unwrap().1.split(", ").map(String::from);
    assert_eq!(BTreeSet::from_iter(described), BTreeSet::from_iter(listed));

    let mut exchanges = Vec::new();
    let mut call = |token: &str, template: &str, query: &str, body: &str| {
        let target =
            template.replace("{tenant}", "shop").replace("live/{audience}", "live/today").replace("{audience}", "a");
        let (status, reply) = node.api(token, &format!("{target}?{query}"), body);
        exchanges.push(json!({"call": template, "query": query, "status": status, "reply": reply}));
        status
    };
    let id = md5("d");
    let tenant = "/v1/tenants/{tenant}";
    let arms = "[{ name = 'off', percent = 1, holdout = true }, { name = 'on', percent = 99 }]";
    let with_results = format!("events.buy = {{}}\nexperiments.e.arms = {arms}\n{}", policy("ours"));
    let day = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(48)).strftime("%F");
    let costs = json!({"costs": [{"day": day.to_string(), "campaign": ["ours"], "channel": "tencent", "cost_fen": 1}]})
        .to_string();
    for (template, query, body, status) in [
        (format!("POST {tenant}/policy/push"), "base=none&message=first", &*with_results, 200),
        (format!("POST {tenant}/policy/push"), "base=none", &policy("ours"), 409),
        (format!("GET {tenant}/policy"), "version=9", "", 404),
        (
            format!("POST {tenant}/audiences/{{audience}}/import"),
            "mode=replace&force=true&remote=false&id_type=md5",
            &id,
            200,
        ),
        (format!("POST {tenant}/people/import"), "column=n=number&force=true", "uid,oaid,n\nu,d,1\nv,e2,2", 200),
        (format!("POST {tenant}/people/import"), "mode=update&column=n=number", "uid,n\nu,3", 200),
        (format!("POST {tenant}/people/rollback"), "", "", 200),
        (format!("POST {tenant}/people/erase"), "uid=v", "", 200),
        (format!("GET {tenant}/people/show"), "uid=u", "", 200),
        (format!("GET {tenant}/audiences/count"), "expression=a&by=person", "", 200),
        (format!("GET {tenant}/audiences/export"), "expression=a", "", 200),
        (format!("GET {tenant}/audiences/export"), "expression=a+and", "", 400),
        ("GET /v1/explain".into(), "channel=tencent&tenant=shop&oaid=d&imei=0&os=ios&ip=::1&experiment=1", "", 200),
        ("GET /v1/explain".into(), "channel=bytedance&oaid=d&strategy=1", "", 200),
        ("GET /v1/explain".into(), "channel=tencent&oaid=d&strategy=s", "", 400),
        ("POST /v1/explain/request".into(), "channel=tencent&tenant=shop", "\n\u{1}r", 200),
        (format!("GET {tenant}/audiences"), "", "", 200),
        (format!("POST {tenant}/live/{{audience}}/add"), "id_type=oaid", "d", 200),
        (format!("POST {tenant}/events"), "dry_run=false&first_line=1", r#"{"event": "buy", "id": 1}"#, 200),
        (format!("POST {tenant}/cost"), "", &costs, 200),
        (format!("GET {tenant}/report"), "by=day,strategy,channel,arm&format=json", "", 200),
        (format!("GET {tenant}/report/lift"), "experiment=e&event=buy", "", 200),
        ("POST /v1/pause".into(), "tenant=shop&strategy=s", "", 200),
        ("POST /v1/resume".into(), "channel=tencent", "", 200),
        ("POST /v1/blocked/add".into(), "", &id, 200),
        ("POST /v1/blocked/add".into(), "", "not an id", 400),
    ] {
        assert_eq!(call(OPERATOR, &template, query, body), status, "{template}");
    }
    wait_for("a hot device", || {
        node.connect().count_bids("e", "", 20) == 0 && node.api(OPERATOR, "GET /v1/hot", "").1["devices"][0].is_object()
    });
    for (method, path, operation) in operations {
        let takes = |scheme: &str| operation["security"].as_array().unwrap().iter().any(|it| it[scheme].is_array());
        let is_open = operation["security"] == json!([]);
        let is_anyones = takes("tenant") && !path.contains("{tenant}");
        let refusals = ["unknown", RIVAL, SHOP, OPERATOR]
            .map(|token| Some(call(token, &name(method, path), "", "")).filter(|it| [401, 403].contains(it)));
        let unless = |is_let_in: bool, status| (!is_open && !is_let_in).then_some(status);
        assert_eq!(
            refusals,
            [unless(false, 401), unless(is_anyones, 403), unless(takes("tenant"), 403), None],
            "{path}"
        );
    }

    node.write("exchanges.json", json!({"description": description, "exchanges": Value::from(exchanges)}).to_string());
    let root = env!("CARGO_MANIFEST_DIR");
    let mut python = Command::new(format!("{root}/scripts/python"));
    let judged =
        python.arg(format!("{root}/tests/check_openapi.py")).arg(node.path("exchanges.json")).output().unwrap();
    assert!(judged.status.success(), "{}", String::from_utf8_lossy(&judged.stderr));
}
