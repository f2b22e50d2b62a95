//! A worker's part in id sync: it gives the browser its `uid`, notes the partner's id and tags, and sends it on.

use std::{path::Path, sync::Arc};

use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;

use super::{
    Shared, Snapshot,
    http::{Refusal, Reply},
    traffic::Round,
};
use crate::{
    config::Settings,
    decide::Partner,
    device::{Digest, trimmed},
    limits,
    media::SyncCall,
    store::{Tagging, WriteQuota},
    telemetry::{Counter, PerWorker},
};

/// One transparent pixel.
const GIF: &[u8] =
    b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff!\xf9\x04\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

#[derive(Clone, Copy)]
enum Outcome {
    NoId,
    Mapped,
    Tagged,
    WrongSignature,
    Expired,
    BacklogFull,
    PastLimit,
    OverQuota,
}

pub const SYNC_RESULTS: [&str; 8] =
    ["no_id", "mapped", "tagged", "wrong_signature", "expired", "backlog_full", "past_limit", "over_quota"];

pub struct Syncing {
    pub partner: Arc<Partner>,
    log: Arc<Path>,
    quota: Option<Arc<WriteQuota>>,
    pub metrics: Arc<PerWorker<SyncMetrics>>,
}

#[derive(Default)]
pub struct SyncMetrics {
    /// In the order of `SYNC_RESULTS`.
    pub calls: [Counter; SYNC_RESULTS.len()],
    pub unknown_tags: Counter,
}

#[derive(Serialize)]
struct Mapping<'a> {
    version: u8,
    time_ms: i64,
    partner: &'a str,
    id: &'a str,
    uid: &'a str,
    is_new_uid: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<&'a str>,
}

impl Syncing {
    pub(super) fn new(
        partner: &Arc<Partner>,
        quota: Option<Arc<WriteQuota>>,
        previous: Option<&Self>,
        settings: &Settings,
    ) -> Self {
        let log = settings.data_dir.join("sync").join(format!("{}.jsonl", partner.tenant)).into();
        let metrics = previous.map_or_else(|| PerWorker::new(settings.workers).into(), |old| old.metrics.clone());
        Self { partner: partner.clone(), log, quota, metrics }
    }

    /// Returns the tags too, if they were taken.
    fn take_tags<'a>(
        &self,
        (call, id): (&'a SyncCall, &str),
        uid: &str,
        (shared, worker): (&Shared, usize),
        Round { unix_ms, start, .. }: Round,
    ) -> (Outcome, Vec<&'a str>) {
        let Some(tags) = &call.tags else { return (Outcome::Mapped, Vec::new()) };
        let signed = call.expires.zip(call.signature.as_ref());
        match signed.filter(|(expires, signature)| self.partner.has_signed(id, *expires, tags, signature)) {
            None => return (Outcome::WrongSignature, Vec::new()),
            Some((expires, _)) if !(0..=limits::SIGNATURE_LIFE_S).contains(&expires.saturating_sub(unix_ms / 1000)) => {
                return (Outcome::Expired, Vec::new());
            }
            Some(_) => {}
        }
        let (tags, mut audiences) =
            (Vec::from_iter(tags.split(',').map(str::trim).filter(|tag| !tag.is_empty())), Vec::new());
        for tag in &tags {
            match self.partner.live_audiences(tag) {
                Some(some) => audiences.extend_from_slice(some),
                None => self.metrics.of(worker).unknown_tags.add(1),
            }
        }
        if self.quota.as_ref().is_some_and(|quota| quota.take(audiences.len() as u64, start).is_err()) {
            return (Outcome::OverQuota, tags);
        }
        // The uid is hashed as it will be when a JSON request brings it.
        let id = Digest::of(trimmed(uid)).fingerprint();
        let tagging = Tagging { tenant: self.partner.tenant, id, audiences, unix_ms };
        (if shared.store.tracker.offer_tags(tagging) { Outcome::Tagged } else { Outcome::BacklogFull }, tags)
    }
}

pub fn take(shared: &Shared, worker: usize, snapshot: &Snapshot, head: &[u8], round: Round) -> Result<Reply, Refusal> {
    let call = SyncCall::read(head).ok_or(Refusal::NoSuchPartner)?;
    let syncing = snapshot.partners.get(&*call.partner).ok_or(Refusal::NoSuchPartner)?;
    let uid = call.uid.as_deref().map_or_else(new_uid, String::from);
    let id = call.id.as_deref().filter(|_| call.is_within_limits());
    let outcome = match id {
        Some(id) => {
            let (outcome, tags) = syncing.take_tags((&call, id), &uid, (shared, worker), round);
            let (partner, is_new_uid) = (&syncing.partner.name, call.uid.is_none());
            let mapping = Mapping { version: 1, time_ms: round.unix_ms, partner, id, uid: &uid, is_new_uid, tags };
            serde_json::to_vec(&mapping).into_iter().for_each(|line| shared.sync_log.offer(&syncing.log, line));
            outcome
        }
        None if call.is_within_limits() => Outcome::NoId,
        None => Outcome::PastLimit,
    };
    syncing.metrics.of(worker).calls[outcome as usize].add(1);
    let location = syncing
        .partner
        .redirect(&uid, id.unwrap_or_default())
        .filter(|_| call.wants_redirect && call.is_within_limits());
    let mut reply = match location {
        Some(url) => Reply { status: ("302", "Found"), headers: vec![("Location", url)], body: Default::default() },
        None => Reply { headers: vec![("Content-Type", "image/gif".into())], ..Reply::ok(GIF.into(), false) },
    };
    // One of another form is the site's, with attributes that are not ours to change.
    if Digest::from_hex(&uid).is_some() {
        reply.headers.push(("Set-Cookie", format!("uid={uid}{}", shared.settings.sync.cookie_attributes)));
    }
    reply
        .headers
        .extend([("Cache-Control", "no-store".into()), ("Sync-Result", SYNC_RESULTS[outcome as usize].into())]);
    Ok(reply)
}

/// Whoever could guess a user's would be served that user's ads.
fn new_uid() -> String {
    let mut bytes = fastrand::u128(..).to_le_bytes();
    // It fails only on a kernel that has no getrandom.
    let _ = SystemRandom::new().fill(&mut bytes);
    faster_hex::hex_string(&bytes)
}
