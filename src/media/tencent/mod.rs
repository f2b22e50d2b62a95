//! The adapter for Tencent Ads. Its protobuf request names no strategies, and the reply lists those that bid. A reply
//! with code 0 that lists none makes Tencent run every ad, so it is sent only to a ping.

mod caller;
pub(super) mod reference;
mod request;

use std::time::Duration;

use wire::OperatingSystem;

use super::{Adapter, Macros, MediumRequest, protobuf::Writer};
use crate::{
    config::{IdForm, MediaId, MediumRules, Price, PriceRules},
    decide::{Ad, AdPrice, Bid, Kind, Query, Recommended, Verdict},
    device::{Ids, Os},
};

mod wire {
    include!(concat!(env!("OUT_DIR"), "/tencent.ad.rta.rs"));
}

// The values of a reply's `code`.
const BID: u32 = 0;
const NO_BID: u32 = 1;

/// Maps Tencent's operating systems to ours.
const SYSTEMS: [(OperatingSystem, Os); 5] = [
    (OperatingSystem::Android, Os::Android),
    (OperatingSystem::Ios, Os::Ios),
    (OperatingSystem::Harmony, Os::Harmony),
    (OperatingSystem::Windows, Os::Windows),
    (OperatingSystem::Mac, Os::Mac),
];

pub(super) static RULES: MediumRules = MediumRules {
    name: "tencent",
    id_form: IdForm::Ascii { max_chars: 32, punctuation: "_-", unknown_runs_every_ad: true },
    takes_weights: true,
    weights: Some(0.2..=5.0),
    prices: Some(PriceRules {
        unsent: Vec::new(),
        cpc_factors: 0.2..=5.0,
        min_cpa_fen: 1,
        min_cpc_fen: 10,
        applies_factor_to_cpc_fen: false,
    }),
    takes_products: true,
    needs_product_library: true,
    takes_creative_tags: true,
    highest_tag: u64::MAX,
    min_cache_time: Duration::from_secs(3600),
    max_cache_time: Duration::from_secs(7 * 86_400),
    no_bid_covers_device: false,
    id_echo_is_optional: true,
    is_json: false,
    can_sign: false,
};

pub struct Tencent;

impl Adapter for Tencent {
    fn rules(&self) -> &MediumRules {
        &RULES
    }

    fn macros(&self) -> Option<Macros<'_>> {
        Some(Macros {
            strategy: Some("__RTA_OUT_TARGET_ID__"),
            event: [Some("__IMPRESSION_ID__"), Some("__CLICK_ID__")],
            device: vec![
                ("os", "__DEVICE_OS_TYPE__"),
                ("oaid_md5", "__HASH_OAID__"),
                ("muid", "__MUID__"),
                ("android_id_md5", "__HASH_ANDROID_ID__"),
                ("caid", "__CAID__"),
            ],
            openid: Some("__WECHAT_OPEN_ID__"),
            others: [
                vec![
                    ("account_id", "__ACCOUNT_ID__"),
                    ("impression_time", "__IMPRESSION_TIME__"),
                    ("promoted_object_id", "__PROMOTED_OBJECT_ID__"),
                    ("callback", "__CALLBACK__"),
                ],
                vec![
                    ("account_id", "__ACCOUNT_ID__"),
                    ("click_time", "__CLICK_TIME__"),
                    ("promoted_object_id", "__PROMOTED_OBJECT_ID__"),
                    ("callback", "__CALLBACK__"),
                ],
            ],
            needs_domain: true,
        })
    }

    fn decode_with(&self, request: &MediumRequest, ids: Ids) -> Option<Query> {
        request::read(request.body, ids)
    }

    /// Writes an `RtaResponse` with the field numbers of proto/tencent.proto.
    fn encode(&self, query: &Query, verdict: &Verdict, echo_id: bool, out: &mut Vec<u8>) {
        let mut reply = Writer(out);
        let is_ping = query.kind == Kind::Ping;
        let ads = if let Kind::SecondStage(ads) = &query.kind { &ads[..] } else { &[] };
        let ads = ads.iter().zip(&verdict.ad_prices);
        if (echo_id || is_ping) && !query.id.is_empty() {
            reply.bytes(1, &query.id);
        }
        // The code is derived from what the reply lists, so that only a ping can get code 0 with an empty list.
        let lists_something = !verdict.bids.is_empty() || ads.len() > 0;
        reply.number(2, Some(if lists_something || is_ping { BID } else { NO_BID }));
        reply.number(7, verdict.cache_time_s);
        verdict.bids.iter().for_each(|bid| write_id(&mut reply, 10, bid.id));
        for bid in &verdict.bids {
            let Bid { price, rate, arm, recommended, .. } = bid;
            let has_dpa = recommended.has_products() && !recommended.is_sdpa();
            if *price != Price::default()
                || rate.is_some()
                || arm.is_some()
                || has_dpa
                || recommended.has_creative_tags()
            {
                reply.message(12, |target| write_target_info(target, bid, has_dpa));
            }
        }
        for (ad, price) in ads {
            reply.message(14, |result| write_ad_result(result, ad, price.as_ref()));
        }
        for Bid { recommended, .. } in &verdict.bids {
            if recommended.has_products() && recommended.is_sdpa() {
                reply.message(18, |info| write_products(info, recommended));
            }
        }
    }
}

fn write_target_info(target: &mut Writer, bid: &Bid, has_dpa: bool) {
    write_id(target, 1, bid.id);
    target.number(3, bid.price.cpc_fen);
    if has_dpa {
        target.message(4, |info| write_products(info, &bid.recommended));
    }
    target.number(5, bid.price.cpa_fen);
    target.float(6, bid.price.weight);
    target.float(7, bid.price.cpc_factor);
    target.number(9, bid.arm.map(|(_, tag)| tag));
    target.float(11, bid.rate.map(f64::from));
    if bid.recommended.has_creative_tags() {
        target.message(17, |info| {
            bid.recommended.creative_tags().for_each(|name| info.message(1, |tag| tag.bytes(1, name.as_bytes())));
        });
    }
}

/// Writes a `DynamicProductInfo`. Its products have no priority, so Tencent ranks them in their order.
fn write_products(info: &mut Writer, recommended: &Recommended) {
    info.number(1, recommended.library());
    for id in recommended.products() {
        // An id such as `007` would become another id as a number.
        let number = id.parse::<u64>().ok().filter(|&number| itoa::Buffer::new().format(number) == id);
        info.message(2, |product| match number {
            _ if recommended.is_sdpa() => product.bytes(4, id.as_bytes()),
            Some(_) => product.number(1, number),
            None => product.bytes(5, id.as_bytes()),
        });
    }
}

/// Writes an `AdResult`. It lists only the creatives and products that have a price of their own.
fn write_ad_result(result: &mut Writer, ad: &Ad, price: Option<&AdPrice>) {
    result.number(1, Some(ad.id));
    let Some(price) = price else { return result.number(4, Some(true)) };
    for (&id, &cpc_fen) in ad.creatives.iter().zip(&price.creatives).filter(|(_, cpc_fen)| cpc_fen.is_some()) {
        result.message(2, |creative| {
            creative.number(1, Some(id));
            creative.number(2, cpc_fen);
        });
    }
    result.number(3, Some(price.cpc_fen));
    for ((library, id), &cpc_fen) in ad.products.iter().zip(&price.products).filter(|(_, cpc_fen)| cpc_fen.is_some()) {
        result.message(5, |product| {
            product.number(1, Some(*library));
            product.bytes(2, id.as_bytes());
            product.number(3, cpc_fen);
        });
    }
}

/// Writes a strategy's id as a text field.
fn write_id(out: &mut Writer, field: u32, id: &MediaId) {
    match id {
        MediaId::Text(text) => out.bytes(field, text.as_bytes()),
        MediaId::Number(number) => out.bytes(field, itoa::Buffer::new().format(*number).as_bytes()),
    }
}
