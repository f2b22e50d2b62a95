//! Tests of changing a contract under a running server.

use std::process::Stdio;

use super::*;

fn edit_contract(node: &Node, old: &str, new: &str) {
    let text = fs::read_to_string(node.path("contracts/form.toml")).unwrap();
    assert!(text.contains(old));
    node.write("contracts/form.toml", text.replace(old, new));
}

fn state(node: &Node) -> Value {
    ask_form(node, "7", &form_parameters("r", "phone", KEY))["state"].take()
}

#[test]
fn a_reload_takes_up_a_changed_contract_and_a_bad_one_leaves_the_old_in_force() {
    let node = shop(&Setup::default());
    node.edit_settings(|settings| settings.replace("[admin]", "[admin]\ntoken = 'the-operators-own-token'"));
    let node = node.started();
    edit_contract(&node, "\"go\"", "\"run\"");
    assert_eq!(state(&node), "go");
    node.run_ok(&["reload"]);
    assert_eq!(state(&node), "run");

    edit_contract(&node, "\"$id\"", "\"$di\"");
    node.assert_fails(&["reload"], &["form.toml:23: unknown value `$di`"]);
    assert_eq!(state(&node), "run");
    // Bidding can be stopped, and audiences imported, while the file is bad.
    node.import("shop", "other", ["tablet"]);
    node.run_ok(&["pause", "--channel", "form"]);
    assert_eq!(state(&node), "stop");
    node.run_ok(&["resume", "--channel", "form"]);

    edit_contract(&node, "\"$di\"", "\"$id\"");
    edit_contract(&node, "weights = [0.5, 3]", "weights = [2, 3]");
    edit_contract(&node, "\"run\"", "\"start\"");
    node.assert_fails(
        &["reload"],
        &["contract of channel `form` has changed, and tenant `shop` would be refused", "ignore weight 1.25"],
    );
    assert_eq!(state(&node), "run");
    node.write("tenants/shop.toml", POLICY.replace("1.25", "2.5"));
    node.run_ok(&["reload"]);
    assert_eq!(state(&node), "start");
}

#[test]
fn a_request_that_waits_for_the_store_is_answered_by_the_contract_that_read_it() {
    let redis = Redis::start(&[]);
    let node = shop(&redis.setup()).started();
    redis.process.signal(Signal::STOP);
    let mut medium = node.connect();
    medium.send(format!("GET /rta/form/8?{} HTTP/1.1\r\n\r\n", form_parameters("r", "phone", KEY)));
    wait_for("the request to wait", || node.metric("rta_waiting_requests", &[]) == 1);
    edit_contract(&node, "slot = \"$request.slot\"", "");
    edit_contract(&node, "\"go\"", "\"run\"");
    let reload = node.command(&["reload"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Process).unwrap();
    wait_for("the new contract", || state(&node) == "run");
    redis.process.signal(Signal::CONT);
    let reply = json_reply(&mut medium);
    assert_eq!((&reply["state"], &reply["plans"]), (&json!("go"), &json!({"8": {"run": 1}})));
    drop(reload);
}
