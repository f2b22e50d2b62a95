//! Tencent Ads. Its request names no strategies, and a reply of code 0 that names none runs every ad.

mod caller;

use std::{cmp::Reverse, time::Duration};

use prost::Message;
use wire::{DoubtfulId, OperatingSystem, RequestType};

use super::Adapter;
use crate::{
    config::{IdForm, MediaId, Price, PriceTerms, Terms},
    decide::{Ad, Kind, Query, Verdict},
    device::{IdKind, Ids, Os},
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/tencent.ad.rta.rs"));
}

const BID: u32 = 0;
const NO_BID: u32 = 1;

const SYSTEMS: [(OperatingSystem, Os); 5] = [
    (OperatingSystem::Android, Os::Android),
    (OperatingSystem::Ios, Os::Ios),
    (OperatingSystem::Harmony, Os::Harmony),
    (OperatingSystem::Windows, Os::Windows),
    (OperatingSystem::Mac, Os::Mac),
];

static TERMS: Terms = Terms {
    protocol: "tencent",
    id_form: IdForm::Text,
    weights: Some(0.2..=5.0),
    prices: Some(PriceTerms { cpc_factors: 0.2..=5.0, min_cpc_fen: 10 }),
    min_cache_time: Duration::from_secs(3600),
    max_cache_time: Duration::from_secs(7 * 86_400),
    refusal_is_of_the_device: false,
    id_echo_is_optional: true,
};

pub struct Tencent;

impl Adapter for Tencent {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    fn decode(&self, body: &[u8]) -> Option<Query> {
        let request = wire::RtaRequest::decode(body).ok()?;
        let kind = if request.is_ping() {
            Kind::Ping
        } else if request.request_info.is_some_and(|info| info.request_type() == RequestType::SecondStage) {
            let ad = |ad: wire::AdInfo| Ad {
                id: ad.adgroup_id(),
                strategy: MediaId::Text(ad.out_target_id.unwrap_or_default()),
            };
            Kind::SecondStage(request.ad_infos.into_iter().map(ad).collect())
        } else if request.is_test() {
            Kind::Test
        } else {
            Kind::Normal
        };
        let device = request.device.unwrap_or_default();
        let os = SYSTEMS.iter().find(|(theirs, _)| *theirs == device.os()).map_or(Os::Unknown, |&(_, ours)| ours);
        Some(Query { id: request.id.unwrap_or_default(), kind, os, ids: ids(device), asked: None })
    }

    fn encode(&self, query: &Query, verdict: &Verdict, echo_id: bool, out: &mut Vec<u8>) {
        let mut reply = wire::RtaResponse { response_cache_time: verdict.cache_time_s, ..Default::default() };
        if (echo_id || query.kind == Kind::Ping) && !query.id.is_empty() {
            reply.request_id = Some(query.id.clone());
        }
        for bid in &verdict.bids {
            reply.out_target_id.push(bid.id.to_string());
            if *bid.price != Price::default() {
                reply.target_infos.push(wire::TargetInfo {
                    out_target_id: Some(bid.id.to_string()),
                    cpc_price: bid.price.cpc_fen,
                    cpa_price: bid.price.cpa_fen,
                    user_weight_factor: bid.price.weight.map(|weight| weight as f32),
                    cpc_factor: bid.price.cpc_factor.map(|factor| factor as f32),
                    ..Default::default()
                });
            }
        }
        if let Kind::SecondStage(ads) = &query.kind {
            reply.ad_results.extend(ads.iter().zip(&verdict.ad_prices).map(|(ad, &cpc_price)| wire::AdResult {
                adgroup_id: Some(ad.id),
                cpc_price,
                ignore: cpc_price.is_none().then_some(true),
                cpa_price: None,
            }));
        }
        // Derived from what the reply lists, so that code 0 cannot go out bare except to a ping.
        let lists_something = !reply.out_target_id.is_empty() || !reply.ad_results.is_empty();
        reply.code = Some(if lists_something || query.kind == Kind::Ping { BID } else { NO_BID });
        reply.encode_raw(out);
    }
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
        if !ids.add_md5(IdKind::Caid, info.qaid_md5sum()) {
            ids.add_raw(IdKind::Caid, info.qaid());
        }
    }
    // The app's id would otherwise hide that the user's is junk.
    for user in device.wx_openid.iter().filter(|user| !IdKind::Openid.digest(user.openid()).is_junk()) {
        ids.add_raw(IdKind::Openid, &format!("{}:{}", user.appid(), user.openid()));
    }
    ids
}
