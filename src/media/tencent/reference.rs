//! A reference Tencent adapter built on prost's generated types, with which the real adapter must agree.

use std::cmp::Reverse;

use prost::Message as _;

use super::{
    wire::{DoubtfulId, RequestType},
    *,
};
use crate::{
    device::{Digest, IdKind, Ids},
    limits,
    media::reference::{
        Reference,
        Shape::{self, *},
    },
    text::is_present,
};

const DEVICE: Shape = Message(&[
    (1, Number),
    (2, Text),
    (3, Text),
    (4, Text),
    (5, Text),
    (6, Text),
    (7, Text),
    (9, Numbers),
    (10, Number),
    (13, Message(&[(1, Number), (2, Text), (3, Text), (4, Text)])),
    (14, Message(&[(1, Text), (2, Text)])),
]);
const AD: Shape = Message(&[
    (1, Number),
    (2, Message(&[(1, Number)])),
    (3, Message(&[(1, Number), (2, Text)])),
    (4, Number),
    (5, Text),
]);
const REQUEST: &[(u32, Shape)] = &[
    (1, Text),
    (2, Number),
    (3, Number),
    (5, DEVICE),
    (8, Message(&[(1, Number)])),
    (9, Message(&[(1, Number)])),
    (11, AD),
];

pub const REFERENCE: Reference = Reference { adapter: &Tencent, request: REQUEST, decode, encode };

fn decode(body: &[u8]) -> Option<Query> {
    let request = wire::RtaRequest::decode(body).ok()?;
    let listed_ids = request.device.as_ref().map_or(0, |device| device.qaid_infos.len() + device.wx_openid.len());
    if request.id().len() > limits::REQUEST_ID_BYTES
        || listed_ids > limits::LISTED_IDS
        || request.exps.len() > limits::LISTED_EXPERIMENTS
        || request.ad_infos.len() > limits::SECOND_STAGE_ADS
    {
        return None;
    }
    let kind = if request.is_ping() {
        Kind::Ping
    } else if request.request_info.is_some_and(|info| info.request_type() == RequestType::SecondStage) {
        let ad = |ad: wire::AdInfo| Ad {
            id: ad.adgroup_id(),
            creatives: ad.creative_infos.iter().map(|info| info.creative_id()).collect(),
            products: ad.product_infos.iter().map(|info| (info.product_lib(), info.out_product_id().into())).collect(),
            strategy: MediaId::Text(ad.out_target_id.unwrap_or_default()),
        };
        Kind::SecondStage(request.ad_infos.into_iter().map(ad).collect())
    } else if request.is_test() {
        Kind::Test
    } else {
        Kind::Normal
    };
    let device = request.device.unwrap_or_default();
    let os = SYSTEMS.iter().find(|(wire_os, _)| *wire_os == device.os()).map_or(Os::Unknown, |&(_, os)| os);
    let ip = Query::keep_ip(device.ip());
    let experiments = request.exps.iter().map(|it| it.exp_id()).collect();
    let id = request.id.unwrap_or_default().into_bytes().into();
    Some(Query { id, kind, os, ids: ids(device), asked: None, echoed: Default::default(), ip, experiments })
}

fn encode(query: &Query, verdict: &Verdict, echo_id: bool) -> Vec<u8> {
    let mut reply = wire::RtaResponse { response_cache_time: verdict.cache_time_s, ..Default::default() };
    if (echo_id || query.kind == Kind::Ping) && !query.id.is_empty() {
        reply.request_id = Some(String::from_utf8(query.id.to_vec()).unwrap());
    }
    for bid in &verdict.bids {
        reply.out_target_id.push(bid.id.to_string());
        let mut products = Vec::from_iter(products(&bid.recommended));
        if bid.recommended.is_sdpa() {
            reply.sdpa_dynamic_product_infos.append(&mut products);
        }
        let tags =
            Vec::from_iter(bid.recommended.creative_tags().map(|it| wire::CreativeTag { name: Some(it.into()) }));
        if (bid.price, bid.rate, bid.arm, products.len() + tags.len()) != (Price::default(), None, None, 0) {
            reply.target_infos.push(wire::TargetInfo {
                dynamic_product_infos: products,
                dynamic_content_infos: Vec::from_iter((!tags.is_empty()).then_some(wire::DynamicContentInfo { tags })),
                out_target_id: Some(bid.id.to_string()),
                cpc_price: bid.price.cpc_fen,
                cpa_price: bid.price.cpa_fen,
                user_weight_factor: bid.price.weight.map(|weight| weight as f32),
                cpc_factor: bid.price.cpc_factor.map(|factor| factor as f32),
                dsp_tag: bid.arm.map(|(_, tag)| tag),
                pcvr: bid.rate,
                ..Default::default()
            });
        }
    }
    if let Kind::SecondStage(ads) = &query.kind {
        reply.ad_results.extend(ads.iter().zip(&verdict.ad_prices).map(|(ad, price)| ad_result(ad, price.as_ref())));
    }
    let lists_something = !reply.out_target_id.is_empty() || !reply.ad_results.is_empty();
    reply.code = Some(if lists_something || query.kind == Kind::Ping { BID } else { NO_BID });
    reply.encode_to_vec()
}

fn products(recommended: &Recommended) -> Option<wire::DynamicProductInfo> {
    let product = |id: &str| match id.parse() {
        _ if recommended.is_sdpa() => wire::Product { sdpa_product_id: Some(id.into()), ..Default::default() },
        Ok(number) if id == "0" || !id.starts_with(['0', '+']) => {
            wire::Product { id: Some(number), ..Default::default() }
        }
        _ => wire::Product { id_str: Some(id.into()), ..Default::default() },
    };
    let products = Vec::from_iter(recommended.products().map(product));
    (!products.is_empty()).then_some(wire::DynamicProductInfo { product_lib: recommended.library(), products })
}

fn ad_result(ad: &Ad, price: Option<&AdPrice>) -> wire::AdResult {
    let mut result = wire::AdResult { adgroup_id: Some(ad.id), ..Default::default() };
    let Some(price) = price else { return wire::AdResult { ignore: Some(true), ..result } };
    result.cpc_price = Some(price.cpc_fen);
    for (&id, &cpc_price) in ad.creatives.iter().zip(&price.creatives) {
        result.creative_results.extend(cpc_price.map(|_| wire::CreativeResult { creative_id: Some(id), cpc_price }));
    }
    for ((library, id), &cpc_price) in ad.products.iter().zip(&price.products) {
        let product = wire::ProductResult { product_lib: Some(*library), out_product_id: Some(id.clone()), cpc_price };
        result.product_results.extend(cpc_price.map(|_| product));
    }
    result
}

fn ids(mut device: wire::Device) -> Ids {
    let mut ids = Ids::default();
    device.qaid_infos.sort_by_key(|info| Reverse(info.version));
    let trusted = |flags: &[DoubtfulId]| !flags.iter().any(|&flag| device.doubtful_ids_list.contains(&flag.into()));
    for (kind, md5, flags) in [
        (IdKind::Oaid, device.oaid_md5sum(), &[DoubtfulId::OaidMd5, DoubtfulId::Oaid][..]),
        (IdKind::Idfa, device.idfa_md5sum(), &[DoubtfulId::IdfaMd5]),
        (IdKind::Imei, device.imei_md5sum(), &[DoubtfulId::ImeiMd5]),
        (IdKind::AndroidId, device.android_id_md5sum(), &[DoubtfulId::AndroidIdMd5]),
        (IdKind::Other, device.mac_md5sum(), &[DoubtfulId::MacMd5]),
    ] {
        if trusted(flags) {
            ids.add_md5(kind, md5);
        }
    }
    for info in device.qaid_infos.iter().filter(|_| trusted(&[DoubtfulId::Qaid])) {
        match Digest::from_hex(info.qaid_md5sum()).filter(|digest| !digest.is_junk()) {
            Some(digest) => ids.add(IdKind::Caid, digest),
            None if is_present(info.qaid()) => ids.add_raw(IdKind::Caid, info.qaid()),
            None => {}
        }
    }
    for user in device.wx_openid.iter().filter(|it| is_present(it.openid()) && !Digest::of(it.openid()).is_junk()) {
        ids.add_raw(IdKind::Openid, &format!("{}:{}", user.appid(), user.openid()));
    }
    ids
}
