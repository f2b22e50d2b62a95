//! Checks on random and corrupted requests that each adapter agrees with its reference and never panics.

use fastrand::Rng;

use super::{MockRequest, REFERENCES, adapter_named, bytedance, protocols, reference::Reference, tencent};
use crate::{
    config::MediaId,
    decide::Verdict,
    device::{IdKind, IdType},
};

/// Corrupts the body by truncating it, inserting a ten-byte varint, or changing a byte.
pub fn mangle(body: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=body.len());
    match random.u8(..4) {
        0 => body.truncate(at),
        1 => drop(body.splice(at..at, [0xff; 9].into_iter().chain([random.u8(..3)]))),
        _ => body.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..)),
    }
}

fn assert_agrees_on_random_requests(reference: &Reference) {
    let mut valid = 0;
    let mut with_ids = 0;
    for mut random in (0..10_000).map(Rng::with_seed) {
        let mut body = reference.any_request(&mut random);
        (0..random.u8(..5).saturating_sub(2)).for_each(|_| mangle(&mut body, &mut random));
        let query = reference.assert_agrees(&body, &mut random);
        valid += usize::from(query.is_some());
        with_ids += usize::from(query.is_some_and(|query| query.ids.all().len() > 1));
    }
    assert!((3000..8500).contains(&valid) && with_ids > 300, "{valid} were valid, {with_ids} with several ids");
}
#[test]
fn any_tencent_request_is_read_and_any_verdict_written_as_prost_would() {
    assert_agrees_on_random_requests(&tencent::reference::REFERENCE);
}

#[test]
fn any_bytedance_request_is_read_and_any_verdict_written_as_prost_would() {
    assert_agrees_on_random_requests(&bytedance::reference::REFERENCE);
}

#[test]
fn every_protobuf_adapter_has_its_reference() {
    let on_protobuf = Vec::from_iter(protocols().into_iter().filter(|rules| !rules.is_json).map(|rules| rules.name));
    assert_eq!(on_protobuf, REFERENCES.map(|reference| reference.adapter.rules().name));
}

#[test]
fn no_mangled_request_panics_or_draws_a_bid_from_an_empty_verdict() {
    for adapter in protocols().into_iter().filter_map(|rules| adapter_named(rules.name)) {
        let mut ids = vec![(IdType::Raw(IdKind::Oaid), "a".into()), (IdType::Raw(IdKind::Caid), "b".into())];
        ids.truncate(if adapter.rules().name == "huawei" { 1 } else { 2 });
        let call =
            MockRequest { ids, strategies: vec![MediaId::Number(7)], request_id: "r".into(), ..MockRequest::default() };
        let good = adapter.write_request(&call).unwrap().body;
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoded = 0;
        for _ in 0..20_000 {
            let mut body = good[..random.usize(good.len() / 2..=good.len())].to_vec();
            for _ in 0..random.u8(0..3) {
                let at = random.usize(..body.len());
                body[at] = random.u8(..);
            }
            let query = adapter.decode(&body).inspect(|_| decoded += 1).unwrap_or_default();
            let mut reply = Vec::new();
            adapter.encode(&query, &Verdict::default(), true, &mut reply);
            assert!(!reply.is_empty() && adapter.read_reply(&reply, &[]).unwrap().bids.is_empty(), "{body:?}");
        }
        assert!(decoded > 100);
    }
}
