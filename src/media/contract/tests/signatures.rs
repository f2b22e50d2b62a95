//! Tests of signatures. The expected values were worked out with Python's hashlib and hmac.

use super::*;

fn signing(signature: &str) -> Contract {
    json_contract("ids.oaid = 'oaid'", &format!("[signature]\n{signature}"))
}

fn is_signed(contract: &Contract, url: &str, header: &str, body: &str, unix_ms: i64) -> bool {
    let head = RequestHead { url: url.into(), headers: vec![("sign".into(), header.into())] };
    contract.is_signed(&head.with_body(body.as_bytes()), &[b"k".into()], unix_ms)
}

#[test]
fn each_method_gives_what_other_libraries_give() {
    // The text is `a=1&b=x y&c=[1, 2]|r1|k`.
    let body = r#"{"c": [1, 2], "id": "r1", "a": 1, "none": null}"#;
    for (method, encoding, signature) in [
        ("md5", "hex", "014e76565224867ce96e8c2b7430b16c"),
        ("sha1", "hex", "6533705A8D9E2BEA27B93C546316A06709E63F42"),
        ("sha256", "hex", "d7c340c4ad88091d63952f254b0b61ea8b315516b2e7b688c6684585efb6d74d"),
        (
            "sha512",
            "hex",
            "b2890d98fbd3a948cc5f71472c905a90269aa7c751a234f541778a7cd943692f590dae67e3c88192ccd0b596689c6eb367a812a15519f42b8a486933fcb719aa",
        ),
        ("hmac_md5", "base64", "KC0qPPJ6IgtlxSMQGop4hg=="),
        ("hmac_sha1", "base64", "8Rpmci50mHyLsrmD7qsvHfHnqlo"),
        ("hmac_sha256", "base64", "E4njO4dFv6ctx8Ai6z8wLbpcOmhwx/2B94GQEKdj0jU="),
        (
            "hmac_sha512",
            "base64",
            "lJ4f3EkUvaPy2xvGtIi31RDQ+/iG8S8MNgt6+R1sIHVza/CQaLAZB4rBohb5RQGHqPFCpvfVhpTx7GbHh/nzGQ==",
        ),
    ] {
        let contract = signing(&format!(
            "field = 'header:Sign'\nmethod = '{method}'\nencoding = '{encoding}'\ntext = '{{$sorted}}|{{id}}|{{$key}}'\nsorted.except = 'id'"
        ));
        assert!(is_signed(&contract, "?b=x+y", signature, body, 0), "{method}");
        for (url, signature) in
            [("?b=x+y&d=", signature), ("?b=x", signature), ("?b=x+y", &signature[..8]), ("?b=x+y", "")]
        {
            assert!(!is_signed(&contract, url, signature, body, 0), "{method} {url} {signature}");
        }
    }
}

#[test]
fn a_signature_of_the_body_holds_only_for_those_bytes_and_only_for_a_time() {
    let time = "time = { field = 'query:ts', unit = 's', within = '1m' }";
    let contract = signing(&format!(
        "field = 'header:Sign'\nmethod = 'md5'\ntext = '{{{{{{query:ts}}}}{{$body}}{{$key}}'\n{time}"
    ));
    let signature = Digest::of("{100}{}k").to_string();
    let is_signed = |url, body, unix_ms| is_signed(&contract, url, &signature, body, unix_ms);
    assert_eq!(
        [39_999, 40_000, 160_000, 160_001].map(|now| is_signed("?ts=100", "{}", now)),
        [false, true, true, false]
    );
    assert_eq!(
        [("?ts=100", "{ }"), ("?ts=101", "{}"), ("", "{}")].map(|(url, body)| is_signed(url, body, 100_000)),
        [false; 3]
    );
}

#[test]
fn a_fixed_key_must_be_the_same_and_is_never_logged() {
    for (field, url, header) in
        [("header:Sign", "", "Bearer k"), ("query:token", "?token=Bearer+k", ""), ("path:2", "/x/bearer%20k", "")]
    {
        let contract = signing(&format!("field = '{field}'\nmethod = 'fixed'\nprefix = 'Bearer '"));
        assert!(is_signed(&contract, url, header, "{}", 0), "{field}");
        assert!(
            !is_signed(&contract, &url.replace("+k", "+K").replace("0k", "0K"), &header.replace('k', "K"), "{}", 0),
            "{field}"
        );
        let head = RequestHead { url: url.into(), headers: vec![("sign".into(), header.into())] };
        let logged = format!("{:?}", contract.head_to_log(&head.with_body(b"{}")));
        assert!(!logged.contains("earer") && logged.contains('-'), "{logged}");
    }
    let contract = signing("field = 'query:data.auth.token'\nmethod = 'fixed'");
    for (data, logged) in [
        (r#"{"auth":{"token":"k"},"b":1}"#, r#"{"auth":{"token":"-"},"b":1}"#),
        (r#"{"auth":"{\"token\":\"k\"}"}"#, r#"{"auth":"-"}"#),
        (r#"{"auth":{"token":"k""#, "-"),
    ] {
        let head = RequestHead { url: format!("?data={data}"), headers: Vec::new() };
        let url = contract.head_to_log(&head.with_body(b"{}")).url;
        assert_eq!(percent_encoding::percent_decode_str(&url).decode_utf8_lossy(), format!("?data={logged}"));
    }
}
