use super::*;

#[test]
fn a_new_index_is_taken_up_by_itself_and_a_half_edited_policy_is_not() {
    let node = Node::new(&Setup::default(), &(bidding("s") + "audience = 'known'"));
    node.import("shop", "known", ["a"]);
    let node = node.watching_audiences().started();
    node.write("tenants/shop.toml", bidding("unfinished"));
    node.write("tenants/new.toml", bidding("new"));
    let first = std::fs::read(node.path("data/audiences/shop.index")).unwrap();
    node.import("shop", "known", ["b"]);
    wait_for("the import", || node.connect().tencent("b") == ["s"]);

    // A copy that is made in place is not whole for a while.
    node.write("data/audiences/shop.index", &first[..first.len() / 2]);
    wait_for("a refusal", || node.metric("rta_tenant_refused", &[]) == 1);
    assert_eq!(node.connect().tencent("b"), ["s"]);
    node.write("data/audiences/shop.index", &first);
    wait_for("the copy", || node.connect().tencent("b").is_empty());
    assert_eq!((node.connect().tencent("a"), node.metric("rta_reloads_total", &["failed"])), (vec!["s".into()], 1));
}
