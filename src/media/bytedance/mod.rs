//! ByteDance (Ocean Engine). Its request names the strategies, and the reply answers for each.

mod caller;

use std::time::Duration;

use prost::Message;
use wire::{DidType, Platform, UserType};

use super::Adapter;
use crate::{
    config::{IdForm, MediaId, Terms},
    decide::{Query, Verdict},
    device::{IdKind, IdType, Ids, Os},
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/bytedance.rta.rs"));
}

const BID: i32 = 0;
const NO_BID: i32 = 1;

const DID_TYPES: [(DidType, IdType); 10] = [
    (DidType::Oaid, IdType::Raw(IdKind::Oaid)),
    (DidType::OaidMd5, IdType::Md5(IdKind::Oaid)),
    (DidType::Idfa, IdType::Raw(IdKind::Idfa)),
    (DidType::IdfaMd5, IdType::Md5(IdKind::Idfa)),
    (DidType::Imei, IdType::Raw(IdKind::Imei)),
    (DidType::ImeiMd5, IdType::Md5(IdKind::Imei)),
    (DidType::AndroidId, IdType::Raw(IdKind::AndroidId)),
    (DidType::AndroidIdMd5, IdType::Md5(IdKind::AndroidId)),
    (DidType::Gaid, IdType::Raw(IdKind::Other)),
    (DidType::GaidMd5, IdType::Md5(IdKind::Other)),
];

static TERMS: Terms = Terms {
    protocol: "bytedance",
    id_form: IdForm::Number,
    weights: None,
    prices: None,
    min_cache_time: Duration::ZERO,
    max_cache_time: Duration::from_secs(365 * 86_400),
    refusal_is_of_the_device: true,
    id_echo_is_optional: false,
};

pub struct ByteDance;

impl Adapter for ByteDance {
    fn terms(&self) -> &'static Terms {
        &TERMS
    }

    fn decode(&self, body: &[u8]) -> Option<Query> {
        let request = wire::Req::decode(body).ok()?;
        let os = match request.platform() {
            Platform::Android => Os::Android,
            Platform::Ios => Os::Ios,
            Platform::Unknown => Os::Unknown,
        };
        let ids = ids(&request);
        let mut asked = request.rta_ids;
        if !asked.is_sorted_by(|a, b| a < b) {
            let mut seen = hashbrown::HashSet::with_capacity(asked.len());
            asked.retain(|&id| seen.insert(id));
        }
        Some(Query { id: request.req_id, os, ids, asked: Some(asked), ..Query::default() })
    }

    fn encode(&self, query: &Query, verdict: &Verdict, _echo_id: bool, out: &mut Vec<u8>) {
        let answer = |&rta_id: &i64| {
            let bid = verdict.bids.iter().find(|bid| *bid.id == MediaId::Number(rta_id));
            let score = |quality| wire::UserQuality { user_type: UserType::PriceCoefficient.into(), quality };
            let user_scores = bid.and_then(|bid| bid.price.weight).map(score).into_iter().collect();
            wire::UserInfo { is_interested: bid.is_some(), user_scores, rta_id }
        };
        let reply = wire::Rsp {
            status_code: 0,
            req_id: query.id.clone(),
            user_infos: query.asked.iter().flatten().map(answer).collect(),
            bid_type: Some(if verdict.bids.is_empty() { NO_BID } else { BID }),
            cache_time_secs: verdict.cache_time_s.map_or(0, |seconds| seconds as i32),
        };
        reply.encode_raw(out);
    }
}

fn ids(request: &wire::Req) -> Ids {
    let mut ids = Ids::default();
    if let Some(device) = &request.device {
        ids.add_raw(IdKind::Oaid, &device.oaid);
        ids.add_raw(IdKind::Idfa, &device.idfa);
        ids.add_md5(IdKind::Imei, &device.imei_md5);
        ids.add_md5(IdKind::AndroidId, &device.android_id_md5);
        // Versions are numbers, such as dates, written as text.
        let (first, second) = (&device.caid1_version, &device.caid2_version);
        let mut caids = [&device.caid1, &device.caid2];
        if (second.len(), second) > (first.len(), first) {
            caids.reverse();
        }
        caids.iter().for_each(|caid| ids.add_raw(IdKind::Caid, caid));
    }
    // Not prost's getter, which would read a type that it does not know as a raw IMEI.
    match DID_TYPES.iter().find(|&&(theirs, _)| request.did_type == i32::from(theirs)) {
        Some(&(_, IdType::Raw(kind))) => ids.add_raw(kind, &request.did),
        Some(&(_, IdType::Md5(kind))) => drop(ids.add_md5(kind, &request.did)),
        None => {}
    }
    ids
}
