//! Holds each adapter's own reading and writing equal to prost's.

use fastrand::Rng;

use super::{ADAPTERS, Adapter, Call, protobuf::Writer};
use crate::{
    config::{MediaId, Price},
    decide::{Bid, Query, Verdict},
    device::{IdKind, IdType},
};

/// What a field of a message holds, for making requests.
pub enum Shape {
    Number,
    Numbers,
    Text,
    Message(&'static [(u32, Shape)]),
}

fn any_number(random: &mut Rng) -> u64 {
    match random.u8(..10) {
        0 => random.u64(..) >> random.u8(..64),
        1 => random.u64(..9) | random.u64(..3) << 32,
        _ => random.u64(..11),
    }
}

fn any_text(random: &mut Rng) -> Vec<u8> {
    match random.u8(..40) {
        0 => vec![b'a', 0xff],
        1..8 => random.choice(["", "0", "null", "设备", "9", "20230330", "20220111"]).unwrap().into(),
        8..14 => Vec::from_iter((0..random.usize(..200)).map(|_| random.alphanumeric() as u8)),
        _ => format!("{:032x}", random.u128(..)).into(),
    }
}

/// Fields come in any order and may repeat. A few are unknown, or of the wrong type.
fn any_message(fields: &[(u32, Shape)], random: &mut Rng, out: &mut Writer) {
    for _ in 0..random.usize(..fields.len() + 3) {
        let (number, shape) = &fields[random.usize(..fields.len())];
        let number = if random.u8(..40) == 0 { random.u32(1..40) } else { *number };
        match shape {
            _ if random.u8(..30) == 0 => any_unknown_field(random, out),
            Shape::Numbers if random.bool() => out.message(number, |packed| {
                for _ in 0..random.choice([0, 1, 3, 30]).unwrap() {
                    prost::encoding::encode_varint(any_number(random), packed.0);
                }
            }),
            Shape::Number | Shape::Numbers => out.number(number, Some(any_number(random))),
            Shape::Text => out.bytes(number, &any_text(random)),
            Shape::Message(inner) => out.message(number, |out| any_message(inner, random, out)),
        }
    }
}

fn any_unknown_field(random: &mut Rng, out: &mut Writer) {
    let number = random.u32(33..1 << 29);
    match random.u8(..3) {
        0 => out.double(number, 1.0),
        1 => out.float(number, Some(1.0)),
        _ => {
            prost::encoding::encode_varint((number << 3 | 3).into(), out.0);
            any_message(&[(1, Shape::Number), (2, Shape::Text)], random, out);
            prost::encoding::encode_varint((number << 3 | 4).into(), out.0);
        }
    }
}

fn mangle(body: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=body.len());
    match random.u8(..4) {
        0 => body.truncate(at),
        1 => drop(body.splice(at..at, [0xff; 9].into_iter().chain([random.u8(..3)]))),
        _ => body.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(..)),
    }
}

fn any_price(random: &mut Rng) -> Price {
    let mut factor = || random.bool().then(|| f64::from(random.u8(..50)) / 10.0);
    let (weight, cpc_factor) = (factor(), factor());
    let mut fen = || random.bool().then(|| any_number(random) as u32);
    Price { weight, cpc_factor, cpa_fen: fen(), cpc_fen: fen() }
}

pub fn assert_equal_to_prost(
    adapter: &dyn Adapter,
    request: &[(u32, Shape)],
    decode: fn(&[u8]) -> Option<Query>,
    encode: fn(&Query, &Verdict, bool) -> Vec<u8>,
) {
    let (mut valid, mut with_ids) = (0, 0);
    for seed in 0..10_000 {
        let (mut random, mut body) = (Rng::with_seed(seed), Vec::new());
        any_message(request, &mut random, &mut Writer(&mut body));
        (0..random.u8(..5).saturating_sub(2)).for_each(|_| mangle(&mut body, &mut random));
        let query = adapter.decode(&body);
        assert_eq!(query, decode(&body), "seed {seed}");
        valid += usize::from(query.is_some());
        let query = query.unwrap_or_default();
        with_ids += usize::from(query.ids.all().len() > 1);

        let id = |random: &mut Rng| match random.choice(query.asked.iter().flatten().collect::<Vec<_>>()) {
            Some(&number) => MediaId::Number(number),
            None => MediaId::Text("s".repeat(random.usize(1..=128))),
        };
        let bids = Vec::from_iter((0..random.u8(..4)).map(|_| (id(&mut random), any_price(&mut random))));
        let verdict = Verdict {
            bids: bids.iter().map(|(id, price)| Bid { strategy: 0, id, price }).collect(),
            cache_time_s: random.bool().then(|| random.u32(1..365 * 86_400)),
            ad_prices: Vec::from_iter((0..random.u8(..12)).map(|_| any_price(&mut random).cpc_fen)),
        };
        let (echo_id, mut reply) = (random.bool(), Vec::new());
        adapter.encode(&query, &verdict, echo_id, &mut reply);
        assert_eq!(reply, encode(&query, &verdict, echo_id), "seed {seed}");
    }
    assert!((3000..8500).contains(&valid) && with_ids > 300, "{valid} were valid, {with_ids} with several ids");
}

#[test]
fn no_mangled_request_panics_or_draws_a_bid_from_an_empty_verdict() {
    for adapter in ADAPTERS {
        let ids = vec![(IdType::Raw(IdKind::Oaid), "a".into()), (IdType::Raw(IdKind::Caid), "b".into())];
        let call = Call { ids, strategies: vec![MediaId::Number(7)], request_id: "r".into(), ..Call::default() };
        let good = adapter.write_request(&call).unwrap();
        let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut body = good[..random.usize(good.len() / 2..=good.len())].to_vec();
            for _ in 0..random.u8(0..3) {
                let at = random.usize(..body.len());
                body[at] = random.u8(..);
            }
            let query = adapter.decode(&body).inspect(|_| decoded += 1).unwrap_or_default();
            let mut reply = Vec::new();
            adapter.encode(&query, &Verdict::default(), true, &mut reply);
            assert!(!reply.is_empty() && adapter.read_reply(&reply).unwrap().bids.is_empty(), "{body:?}");
        }
        assert!(decoded > 100);
    }
}
