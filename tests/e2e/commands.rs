//! Tests of the commands that a newcomer runs first, and of their help.

use std::{
    fs::{self, File},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_starter_folder_passes_check_and_bids_once_it_is_filled_in() {
    let mut node = Node::new(&Setup::default(), "");
    node.run_ok(&["init", "new"]);
    node.run_ok(&["check", "-c", "new/rta-edge.toml"]);
    let edit = |file: &str, from: &str, to: &str| {
        node.write(file, fs::read_to_string(node.path(file)).unwrap().replace(from, to));
    };
    edit("new/rta-edge.toml", ":8080", &format!(":{}", node.port));
    edit("new/rta-edge.toml", ":9090", &format!(":{}", node.admin_port));
    edit("new/tenants/shop.toml", "enabled = false", "enabled = true");
    edit("new/tenants/shop.toml", "# audience = \"lapsed\"", "audience = \"lapsed\"");
    node.write("ids.txt", md5("a"));
    node.run_ok(&["audience", "import", "-c", "new/rta-edge.toml", "--tenant", "shop", "lapsed", "ids.txt"]);
    assert!(node.path("new/data").is_dir(), "paths are relative to the settings file");
    node.start(node.command(&["serve", "-c", "new/rta-edge.toml"]));
    assert_eq!(["a", "b"].map(|id| node.connect().tencent(id).join(" ")), ["winback", ""]);
}

#[test]
fn init_writes_nothing_where_one_of_its_files_exists() {
    let node = Node::new(&Setup::default(), "");
    node.write("new/tenants/shop.toml", "mine");
    node.assert_fails(&["init", "new"], &["shop.toml already exists"]);
    assert_eq!(fs::read_to_string(node.path("new/tenants/shop.toml")).unwrap(), "mine");
    assert!(!node.path("new/rta-edge.toml").exists());
}

#[test]
fn probe_prints_each_mediums_decoded_reply() {
    let policy = "[strategies.s]\nids = { tencent = 's', bytedance = 7 }\naudience = 'list'\nbid = { weight = 1.2 }";
    let node = Node::new(&Setup::default(), policy);
    node.import("shop", "list", ["a"]);
    let node = node.started();
    let probe =
        |words: &[&str]| -> Value { serde_json::from_str(&node.run_ok(&[&["probe"], words].concat()).stdout).unwrap() };
    for id in ["oaid=a", "imei=A", "android_id=a", "caid=a", &format!("md5={}", md5("a"))] {
        assert_eq!(probe(&["tencent", id])["target_infos"], json!([{"out_target_id": "s", "user_weight_factor": 1.2}]));
        let info = &probe(&["bytedance", id])["user_infos"][0];
        assert_eq!((&info["rta_id"], &info["is_interested"]), (&json!(7), &json!(true)), "{id}");
    }
    assert_eq!(probe(&["tencent", "oaid=b"])["code"], 1);
    assert_eq!(probe(&["tencent", "--ping"])["code"], 0);
}

#[test]
fn common_mistakes_get_their_remedy() {
    let node = Node::new(&Setup::default(), "");
    node.assert_fails(&["check", "-c", "absent.toml"], &["absent.toml", "rta-edge init"]);
    node.assert_fails(&["reload"], &["is `rta-edge serve` running?"]);
    node.assert_fails(&["probe", "tencent", "oaid=a"], &["is `rta-edge serve` running?"]);
    node.assert_fails(&["probe", "tencnet", "oaid=a"], &["did you mean `tencent`?"]);
    node.assert_fails(&["probe", "tencent", "oiad=a"], &["did you mean `oaid`?"]);
    node.assert_fails(&["probe", "tencent", "oaid_md5=a"], &["not an MD5"]);
    node.assert_fails(&["pause"], &["--tenant", "--channel"]);
}

#[test]
fn the_demo_explains_its_answers_and_the_commands_that_it_prints_work() {
    let node = Node::new(&Setup::default(), "");
    let log = File::create(node.path("serve.log")).unwrap();
    // The folder's name has a space, to check that the printed commands quote their paths.
    let temporary = node.path("a folder");
    fs::create_dir(&temporary).unwrap();
    let mut command = node.command(&["demo"]);
    let mut demo =
        Process(command.env("TMPDIR", &temporary).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    wait_for("the demo's commands", || {
        assert!(demo.0.try_wait().unwrap().is_none(), "{}", node.log());
        node.log().contains("rta_bids_total")
    });
    let log = node.log();
    assert_mentions(&log, &["tencent asks", "bytedance asks", "bids, because", "reached cap", "no usable id"]);
    assert_mentions(&log, &["by OAID -> bid: loyal", "clamp(0.82 * 2, 1, 3) = 1.64", "by IMEI -> no bid", "`once`"]);

    let mut printed = String::new();
    for line in log.lines().skip_while(|line| !line.contains("To try")).filter(|line| line.starts_with("  ")) {
        let output = Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        printed += &String::from_utf8_lossy(&[output.stderr, output.stdout].concat());
    }
    assert_mentions(
        &printed,
        &[
            "the device is in `blocked`",
            "score = 0.82",
            "decoded_request",
            "vip_offer gained",
            "bid: vip_offer",
            "paused: ",
            "no bid",
            "applied",
            "rta_bids_total{",
        ],
    );

    let metrics = log.lines().find_map(|line| line.trim().strip_prefix("curl -s ")?.split(' ').next()).unwrap();
    wait_for("the demo's own traffic to be shown", || {
        let page = Command::new("curl").args(["-s", "--noproxy", "*", metrics]).output().unwrap().stdout;
        String::from_utf8_lossy(&page).lines().any(|it| it.starts_with("rta_impressions_total") && !it.ends_with(" 0"))
    });

    demo.signal(Signal::INT);
    wait_for("the demo to stop", || demo.0.try_wait().unwrap().is_some());
    assert!(demo.0.wait().unwrap().success());
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0, "the sample files are removed");
}

#[test]
fn every_command_and_option_has_help() {
    let node = Node::new(&Setup::default(), "");
    let mut commands = vec![String::new()];
    let mut seen = 0;
    while let Some(command) = commands.pop() {
        let help = node.run_ok(&Vec::from_iter(command.split_whitespace().chain(["-h"]))).stdout;
        assert!(!help.starts_with("Usage"), "`{command}` does not say what it does");
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|it| it.split_whitespace().next());
        commands.extend(listed.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        let is_an_entry = |line: &&str| line.starts_with("  ") && !line.trim().starts_with("rta-edge");
        // A long option's help starts on the next line, so the two lines are joined first.
        for entry in help.replace("\n          ", "  ").lines().filter(is_an_entry) {
            let described = entry.trim().split_once("  ").map(|(_, words)| words.trim());
            assert!(described.is_some_and(|words| !words.starts_with('[')), "`{command}` has no help for {entry}");
        }
        seen += 1;
    }
    assert!(seen > 25, "{seen}");
}

#[test]
fn each_shell_takes_its_completions() {
    let node = Node::new(&Setup::default(), "");
    let bash = "source _rta-edge; COMP_WORDS=(rta-edge replay --ex); COMP_CWORD=2
        $(complete -p rta-edge | grep -o ' _[^ ]*') rta-edge --ex replay; echo $COMPREPLY";
    for (shell, script, wanted) in [
        ("bash", bash, "--examples"),
        ("fish", "source _rta-edge; complete -C 'rta-edge audience imp'", "import"),
        (
            "zsh",
            "fpath=($PWD $fpath); autoload compinit; compinit -u -D; zsh -n _rta-edge && echo $_comps[rta-edge]",
            "_rta-edge",
        ),
    ] {
        node.write("_rta-edge", node.run_ok(&["completions", shell]).stdout);
        let mut command = Command::new(shell);
        let output = command.args(["-c", script]).env("HOME", node.path("")).current_dir(node.path("")).output();
        let output = output.unwrap_or_else(|error| panic!("{shell} must be installed: {error}"));
        assert!(String::from_utf8_lossy(&output.stdout).starts_with(wanted), "{shell}: {output:?}");
    }
}
