//! The adapter for ByteDance (Ocean Engine). Its protobuf request names the strategies, and the reply answers for each.

mod caller;
pub(super) mod reference;
mod request;

use std::time::Duration;

use wire::{DidType, UserType};

use super::{Adapter, Macros, MediumRequest, protobuf::Writer};
use crate::{
    config::{ByteDanceOptions, IdForm, MediaId, MediumRules, TagField},
    decide::{Query, Verdict},
    device::{IdKind, IdType, Ids},
    limits,
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/bytedance.rta.rs"));
}

// The values of a reply's `bid_type`.
const BID: i32 = 0;
const NO_BID: i32 = 1;

/// Maps each value of a request's `did_type` to the type of id that its `did` field then holds.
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

pub(super) static RULES: MediumRules = MediumRules {
    name: "bytedance",
    id_form: IdForm::Number { most: i64::MAX },
    takes_weights: true,
    weights: None,
    prices: None,
    takes_products: false,
    needs_product_library: false,
    takes_creative_tags: false,
    highest_tag: u64::MAX,
    min_cache_time: Duration::ZERO,
    max_cache_time: limits::CACHE_TIME,
    no_bid_covers_device: true,
    id_echo_is_optional: false,
    is_json: false,
    can_sign: false,
};

pub struct ByteDance(pub ByteDanceOptions);

impl ByteDance {
    pub const USUAL: Self = Self(ByteDanceOptions { is_pangle: false, tag_field: None, reads_enable_strategy: false });

    /// Returns the value of `cus_vid` for an arm's tag, if the channel sends that field and it has such a value.
    fn cus_vid(&self, tag: Option<u64>) -> Option<u64> {
        tag.filter(|tag| self.0.tag_field == Some(TagField::CusVid) && (1..=TagField::HIGHEST_CUS_VID).contains(tag))
    }
}

/// Returns the tag of the bids that are in an experiment, if all of those have the same.
fn common_tag(verdict: &Verdict) -> Option<u64> {
    let mut tags = verdict.bids.iter().filter_map(|bid| Some(bid.arm?.1));
    tags.next().filter(|&first| tags.all(|tag| tag == first))
}

impl Adapter for ByteDance {
    fn rules(&self) -> &MediumRules {
        &RULES
    }

    fn macros(&self) -> Option<Macros<'_>> {
        Some(Macros {
            strategy: None,
            event: [Some("__REQUEST_ID__"); 2],
            device: vec![
                ("os", "__OS__"),
                ("oaid", "__OAID__"),
                ("idfa", "__IDFA__"),
                ("imei_md5", "__IMEI__"),
                ("android_id_md5", "__ANDROIDID__"),
                ("caid", "__CAID1__"),
                ("caid", "__CAID2__"),
                ("caid", "__CAID__"),
            ],
            openid: None,
            others: [(); 2].map(|()| vec![("time", "__TS__")]),
            needs_domain: true,
        })
    }

    fn decode_with(&self, request: &MediumRequest, ids: Ids) -> Option<Query> {
        request::read(request.body, ids, self.0.reads_enable_strategy)
    }

    /// Writes an `Rsp` with the field numbers of proto/bytedance.proto. As usual in proto3, fields that are zero are
    /// left out, and `status_code` is one of them.
    fn encode(&self, query: &Query, verdict: &Verdict, _echo_id: bool, out: &mut Vec<u8>) {
        let mut reply = Writer(out);
        if !query.id.is_empty() {
            reply.bytes(6, &query.id);
        }
        let coefficient = if self.0.is_pangle { UserType::PangleCoefficient } else { UserType::PriceCoefficient };
        for &rta_id in query.asked.iter().flatten() {
            let bid = verdict.bids.iter().find(|bid| matches!(*bid.id, MediaId::Number(id) if id == rta_id));
            reply.message(7, |info| {
                info.number(1, bid.map(|_| true));
                if let Some(weight) = bid.and_then(|bid| bid.price.weight) {
                    info.message(2, |score| {
                        score.number(1, Some(coefficient as u64));
                        if weight != 0.0 {
                            score.double(2, weight);
                        }
                    });
                }
                info.number(3, (rta_id != 0).then_some(rta_id as u64));
                info.number(9, self.cus_vid(bid.and_then(|bid| Some(bid.arm?.1))));
            });
        }
        let bid_type = if verdict.bids.is_empty() { NO_BID } else { BID };
        reply.message(9, |wrapper| wrapper.number(1, (bid_type != BID).then_some(bid_type as u64)));
        reply.number(10, verdict.cache_time_s);
        match self.0.tag_field.and_then(|field| Some((field, common_tag(verdict)?))) {
            Some((TagField::RtaVid, tag)) => reply.bytes(12, itoa::Buffer::new().format(tag).as_bytes()),
            Some((TagField::CusVid, tag)) => reply.number(13, self.cus_vid(Some(tag))),
            None => {}
        }
    }
}
