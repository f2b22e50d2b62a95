//! Tests of recommended products and creative tags, and of the second stage's prices for them. Protobuf is built and read
//! by field number.

use serde_json::json;

use crate::support::*;

const POLICY: &str = r#"
[strategies.shoes]
ids = { tencent = "shoes", own = "shoes" }
audience = "*"
bid.weight = 2
products = { library = { tencent = 88 }, attribute = "viewed", most = 2, ids = [1001, "007"] }
creative_tags = ["summer"]
second_stage_cpc_fen = 50
second_stage = { recommended_cpc_fen = 90, product_cpc_fen = { 3 = 70 }, creative_cpc_fen = { 555 = 60 } }
tiers = [{ audience = "vip", creative_tags = { attribute = "style" } }]

[strategies.single]
ids.tencent = "single"
audience = "vip"
products = { library = 99, ids = [5], sdpa = true }
"#;

fn shop() -> Node {
    let node = Node::new(&Setup::default(), POLICY).with_json_and_regions();
    node.import("shop", "vip", ["ann-phone", "vip-phone"]);
    node.write("users.csv", "oaid,viewed,style\nann-phone,\"3,sku-1,2\",复古\nbob-phone,,plain\n");
    node.run_ok(&[
        "people",
        "import",
        "--tenant",
        "shop",
        "--column",
        "viewed=list",
        "--column",
        "style=text",
        "users.csv",
    ]);
    node
}

/// Returns a `DynamicProductInfo` as its library and then each product's field number and id.
fn products(info: &Message) -> String {
    let product = |product: &Message| match &product.0[..] {
        [(field, Field::Number(id))] => format!(" {field}:{id}"),
        [(field, Field::Bytes(id))] => format!(" {field}:{}", String::from_utf8_lossy(id)),
        other => panic!("{other:?}"),
    };
    info.number(1).unwrap().to_string() + &String::from_iter(info.messages(2).iter().map(product))
}

#[test]
fn a_bid_has_the_persons_own_products_or_else_the_fixed_ones_and_a_tier_keeps_what_it_does_not_set() {
    let node = shop().started();
    for (oaid, dpa, tags, sdpa) in [
        ("stranger", "88 1:1001 5:007", &["summer"][..], &[][..]),
        ("bob-phone", "88 1:1001 5:007", &["summer"], &[]),
        ("ann-phone", "88 1:3 5:sku-1", &["复古"], &["99 4:5"]),
        ("vip-phone", "88 1:1001 5:007", &[], &["99 4:5"]),
    ] {
        let reply = node.connect().call("tencent", &tencent_request(oaid));
        let [target] = &reply.messages(12)[..] else { panic!("{reply:?}") };
        assert_eq!((target.texts(1), target.all(6).next()), (vec!["shoes".into()], Some(&Field::Float(2.0))));
        assert_eq!(Vec::from_iter(target.messages(4).iter().map(products)), [dpa], "{oaid}");
        let names = target.messages(17).into_iter().flat_map(|info| info.messages(1)).flat_map(|tag| tag.texts(1));
        assert_eq!(Vec::from_iter(names), tags, "{oaid}");
        assert_eq!(Vec::from_iter(reply.messages(18).iter().map(products)), sdpa, "{oaid}");
    }
    let bid = node.connect().json(json!({"oaid": "ann-phone"}))["bids"][0].take();
    assert_eq!(
        bid,
        json!({"strategy": "shoes", "value": 2.0, "weight": 2.0, "products": ["3", "sku-1"], "creative_tags": ["复古"]})
    );
    assert_mentions(
        &node.run_ok(&["explain", "tencent", "oaid=ann-phone"]).stdout,
        &["products: 3, sku-1", "creative tags: 复古"],
    );
}

#[test]
fn the_second_stage_prices_recommended_and_listed_products_and_creatives_but_never_for_an_erased_person() {
    let node = shop().started();
    let mut ad = Message::default().with_number(1, 11).with_bytes(5, "shoes");
    for creative in [554, 555] {
        ad = ad.with_message(2, Message::default().with_number(1, creative).with_number(2, 720));
    }
    for (library, id) in [(88, "3"), (88, "1001"), (77, "1001"), (88, "2")] {
        ad = ad.with_message(3, Message::default().with_number(1, library).with_bytes(2, id));
    }
    let ask = |oaid: &str| {
        let request =
            tencent_request(oaid).with_message(8, Message::default().with_number(1, 2)).with_message(11, ad.clone());
        let result = node.connect().call("tencent", &request).messages(14).remove(0);
        let creative = |it: Message| format!(" creative {}={}", it.number(1).unwrap(), it.number(2).unwrap());
        let product = |it: Message| format!(" {}/{}={}", it.number(1).unwrap(), it.texts(2)[0], it.number(3).unwrap());
        let own = result.messages(2).into_iter().map(creative).chain(result.messages(5).into_iter().map(product));
        format!("{:?} {:?}{}", result.number(3), result.number(4), String::from_iter(own))
    };
    assert_eq!(ask("ann-phone"), "Some(50) None creative 555=60 88/3=90");
    assert_eq!(ask("stranger"), "Some(50) None creative 555=60 88/3=70 88/1001=90");
    node.run_ok(&["people", "erase", "--tenant", "shop", "oaid=ann-phone"]);
    wait_for("the erased person's ads to be left to the medium", || ask("ann-phone") == "None Some(1)");
}

#[test]
fn a_recommendation_is_checked_against_the_people_and_the_media() {
    let node = shop();
    let strategy = |rest: &str| format!("[strategies.s]\nids.tencent = 's'\naudience = '*'\n{rest}");
    let cases = [
        ("products.ids = [1]", "channel `tencent` needs the id of the products' `library`"),
        ("products = { library = -1, ids = [1] }", "library is a whole number"),
        ("products = { library.tencnet = 1, ids = [1] }", "did you mean `tencent`?"),
        ("products.library = 1", "this recommends nothing"),
        ("products = { library = 1, attribute = 'veiwed' }", "did you mean `viewed`?"),
        ("products = { library = 1, ids = [1, 2], most = 1 }", "at most 1 ids are sent"),
        ("products = { library = 1, ids = [1.5] }", "a whole number or a text"),
        ("creative_tags = 'summer'", "a list like [\"summer\"]"),
        ("tiers = [{ audience = 'vip' }]", "a tier has `bid`, `products` or `creative_tags`"),
        ("second_stage.creative_cpc_fen.5 = 60", "set second_stage_cpc_fen too"),
        ("second_stage_cpc_fen = 50\nsecond_stage.creative_cpc_fen.x = 60", "a creative's id is a whole number"),
        ("second_stage_cpc_fen = 50\nsecond_stage.product_cpc_fen.x = 5", "tencent would ignore product_cpc_fen 5"),
        ("second_stage_cpc_fen = 50\nsecond_stage.recommended_cpc_fen = 60", "recommends no `products`"),
    ];
    cases.into_iter().for_each(|(rest, error)| node.assert_refuses_each(&[(&strategy(rest), error)]));
    node.write("tenants/shop.toml", strategy("ids.bytedance = 1\ncreative_tags = ['a']"));
    assert_mentions(&node.run_ok(&["check"]).stderr, &["creative_tags do not reach channel `bytedance`"]);
}
