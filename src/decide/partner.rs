//! A partner in id sync: where its users are sent, whether it signed a call's tags, and what those tags mean.

use std::{collections::BTreeMap, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;

use super::audience_id;
use crate::{
    config::{Expiry, Policy},
    text,
};

/// The characters to percent-encode: all but those that have no special meaning anywhere in a URL. Dots are encoded
/// too, since `..` could climb a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// One id-sync partner of a tenant, compiled from its policy.
pub struct Partner {
    pub tenant: &'static str,
    pub name: String,
    redirect: Option<String>,
    keys: Vec<hmac::Key>,
    /// Each tag's live audiences: their ids and expiries.
    tags: BTreeMap<String, Vec<(u64, Expiry)>>,
}

impl Partner {
    pub(super) fn all(policy: &Policy) -> impl Iterator<Item = Arc<Self>> {
        let tenant = text::intern(&policy.tenant);
        let live = move |names: &Vec<String>| {
            names.iter().map(|name| (audience_id(tenant, name), policy.live[name])).collect()
        };
        policy.partners.iter().map(move |configured| {
            Arc::new(Self {
                tenant,
                name: configured.name.clone(),
                redirect: configured.redirect.clone(),
                keys: configured.keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes())).collect(),
                tags: configured.tags.iter().map(|(tag, names)| (tag.clone(), live(names))).collect(),
            })
        })
    }

    /// Returns the partner's redirect URL with `{uid}` and `{id}` filled in, or `None` if it has no URL.
    pub fn redirect(&self, uid: &str, id: &str) -> Option<String> {
        let escaped = |text| utf8_percent_encode(text, ESCAPED).to_string();
        Some(self.redirect.as_ref()?.replace("{uid}", &escaped(uid)).replace("{id}", &escaped(id)))
    }

    /// Returns true if the signature is a valid HMAC-SHA256 of the call under one of the partner's keys. Only the tags
    /// can hold a line break, so no two calls give the same signed text.
    pub fn verify_signature(&self, id: &str, expires: i64, tags: &str, signature_hex: &str) -> bool {
        let text = format!("{}\n{}\n{id}\n{expires}\n{tags}", self.tenant, self.name);
        let mut signature = [0; 32];
        signature_hex.len() == 2 * signature.len()
            && faster_hex::hex_decode(signature_hex.as_bytes(), &mut signature).is_ok()
            && self.keys.iter().any(|key| hmac::verify(key, text.as_bytes(), &signature).is_ok())
    }

    /// Returns the id and expiry of each live audience that a tag maps to, or `None` if the tag is unknown.
    pub fn live_audiences(&self, tag: &str) -> Option<&[(u64, Expiry)]> {
        self.tags.get(tag).map(Vec::as_slice)
    }
}
