//! Plays Tencent.

use prost::Message;

use super::{SYSTEMS, Tencent, wire};
use crate::{
    config::MediaId,
    device::{IdKind, IdType},
    media::caller::{Call, Caller, Reply, fields},
};

impl Caller for Tencent {
    fn write_request(&self, call: &Call) -> Result<Vec<u8>, String> {
        let os = SYSTEMS.iter().find(|(_, ours)| *ours == call.os).map(|&(theirs, _)| theirs.into());
        let mut device = wire::Device { os, ..Default::default() };
        for (id_type, id) in &call.ids {
            let md5 = id_type.digest(id).map(|digest| digest.to_string());
            match (id_type.kind(), id.split_once(':')) {
                (IdKind::Oaid | IdKind::Other, _) => device.oaid_md5sum = md5,
                (IdKind::Idfa, _) => device.idfa_md5sum = md5,
                (IdKind::Imei, _) => device.imei_md5sum = md5,
                (IdKind::AndroidId, _) => device.android_id_md5sum = md5,
                (IdKind::Caid, _) => device.qaid_infos.push(wire::QaidInfo {
                    qaid: matches!(id_type, IdType::Raw(_)).then(|| id.clone()),
                    qaid_md5sum: md5,
                    ..Default::default()
                }),
                (IdKind::Openid, Some((app, user))) => {
                    device.wx_openid.push(wire::WxOpenid { appid: Some(app.into()), openid: Some(user.into()) });
                }
                (IdKind::Openid, None) => return Err("write an openid as appid:openid".into()),
                (IdKind::Uid, _) => return Err("tencent does not send a uid".into()),
            }
        }
        let request = wire::RtaRequest {
            id: Some(call.request_id.clone()),
            is_ping: call.is_ping.then_some(true),
            is_test: call.is_test.then_some(true),
            device: Some(device),
            ..Default::default()
        };
        Ok(request.encode_to_vec())
    }

    fn read_reply(&self, body: &[u8]) -> Result<Reply, prost::DecodeError> {
        let reply = wire::RtaResponse::decode(body)?;
        Ok(Reply { fields: fields(&reply), bids: reply.out_target_id.into_iter().map(MediaId::Text).collect() })
    }
}
