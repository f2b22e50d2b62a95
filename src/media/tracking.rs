//! The parameters of a tracking link. Their names are ours, and each medium fills in its own macros.

use std::borrow::Cow;

use serde::Deserialize;

use crate::{
    device::{IdKind, IdType, Ids},
    limits,
    text::is_present,
};

/// A value that is missing, or a macro that was not replaced, is `None`. Unknown parameters are passed over.
#[derive(Debug, Default, PartialEq)]
pub struct TrackingCall<'a> {
    pub key: Option<Cow<'a, str>>,
    pub strategy: Option<Cow<'a, str>>,
    pub event: Option<Cow<'a, str>>,
    pub ids: Ids,
}

/// One entry of Tencent's `__CAID__`.
#[derive(Deserialize)]
struct Caid {
    caid: Option<String>,
    hash_caid: Option<String>,
}

impl<'a> TrackingCall<'a> {
    /// `None` if it has more ids than a request may.
    pub fn read(query: &'a [u8]) -> Option<Self> {
        let mut call = Self::default();
        for (name, value) in url::form_urlencoded::parse(query) {
            match &*name {
                // It is looked up, and a medium's id for a strategy may be any text.
                "strategy" => call.strategy = Some(value),
                _ if !is_present(&value) => {}
                "key" => call.key = Some(value),
                "event" => call.event = Some(value),
                // The MD5 of an IDFA or an IMEI. It counts as any id does, so it does not matter which.
                "muid" => _ = call.ids.add_md5(IdKind::Other, &value),
                name => IdType::named(name).into_iter().for_each(|id_type| call.add(id_type, &value)),
            }
        }
        (call.ids.all().len() <= limits::LISTED_IDS).then_some(call)
    }

    fn add(&mut self, id_type: IdType, value: &str) {
        match id_type {
            IdType::Raw(IdKind::Caid) if value.starts_with('[') => {
                for Caid { caid, hash_caid } in serde_json::from_str::<Vec<_>>(value).unwrap_or_default() {
                    if !hash_caid.is_some_and(|md5| self.ids.add_md5(IdKind::Caid, &md5)) {
                        self.ids.add_raw(IdKind::Caid, &caid.filter(|raw| is_present(raw)).unwrap_or_default());
                    }
                }
            }
            IdType::Raw(IdKind::Openid) => {
                let parts = value.split_once(':').filter(|(app, user)| is_present(app) && is_present(user));
                parts.into_iter().for_each(|(app, user)| self.ids.add_openid(app, user));
            }
            IdType::Raw(kind) => self.ids.add_raw(kind, value),
            IdType::Md5(kind) => _ = self.ids.add_md5(kind, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{EventKind, MediaId},
        device::Digest,
        media,
    };

    fn ids(query: &str) -> Vec<u64> {
        TrackingCall::read(query.as_bytes()).unwrap().ids.all().into()
    }

    #[test]
    fn a_link_that_no_medium_has_filled_in_has_only_its_key() {
        for macros in media::protocols().into_iter().map(|terms| media::adapter(terms).macros()) {
            let query = macros.query(EventKind::Click, "a&b=c 密+", &MediaId::Number(7), Some("wx1"));
            let TrackingCall { key, event, ids, .. } = TrackingCall::read(query.as_bytes()).unwrap();
            assert_eq!((key.as_deref(), event, ids), (Some("a&b=c 密+"), None, Ids::default()), "{query}");
        }
        assert_eq!(ids("oaid={{OAID}}&idfa=%7BIDFA%7D&imei=null&uid=&openid=wx1:__OPENID__&caid=%5B%5D&md5=x"), [0; 0]);
    }

    #[test]
    fn every_form_of_id_becomes_the_md5_that_requests_have() {
        let [a, b] = ["a", "b"].map(Digest::of);
        for (query, digests) in [
            ("oaid=a&idfa=b&os=ios&other=c".into(), vec![a, Digest::of("B")]),
            (format!("muid={}&android_id_md5={b}", a.to_string().to_uppercase()), vec![a, b]),
            (
                format!(r#"caid=[{{"caid":"x","hash_caid":"{a}","version":1}},{{"caid":"b","hash_caid":""}}]"#),
                vec![a, b],
            ),
            ("caid=a&caid=b&openid=wx1%3Ao1".into(), vec![a, b, Digest::of("wx1:o1")]),
        ] {
            assert_eq!(ids(&query), Vec::from_iter(digests.into_iter().map(Digest::fingerprint)), "{query}");
        }
    }
}
