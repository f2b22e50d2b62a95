//! Plays ByteDance.

use prost::Message;

use super::{
    ByteDance,
    wire::{self, DidType, Platform},
};
use crate::{
    config::MediaId,
    device::{IdKind, IdType, Os},
    media::caller::{Call, Caller, Reply, fields},
};

impl Caller for ByteDance {
    fn write_request(&self, call: &Call) -> Result<Vec<u8>, String> {
        if call.is_ping || call.is_test {
            return Err("bytedance has no ping or test requests".into());
        }
        let number = |id: &MediaId| id.to_string().parse().map_err(|_| "bytedance's strategy ids are whole numbers");
        let mut request = wire::Req {
            req_id: call.request_id.clone(),
            rta_ids: call.strategies.iter().map(number).collect::<Result<_, _>>()?,
            ..Default::default()
        };
        request.set_platform(match call.os {
            Os::Android => Platform::Android,
            Os::Ios => Platform::Ios,
            _ => Platform::Unknown,
        });
        let mut device = wire::Device::default();
        for &(id_type, ref id) in &call.ids {
            let md5 = id_type.digest(id).map(|digest| digest.to_string()).unwrap_or_default();
            match (id_type, id_type.kind()) {
                (IdType::Raw(_), IdKind::Oaid) => device.oaid = id.clone(),
                (IdType::Raw(_), IdKind::Idfa) => device.idfa = id.clone(),
                (IdType::Raw(_), IdKind::Caid) if device.caid1.is_empty() => device.caid1 = id.clone(),
                (IdType::Raw(_), IdKind::Caid) => device.caid2 = id.clone(),
                (_, IdKind::Imei) => device.imei_md5 = md5,
                (_, IdKind::AndroidId) => device.android_id_md5 = md5,
                (_, kind @ (IdKind::Oaid | IdKind::Other | IdKind::Idfa)) if request.did.is_empty() => {
                    request.did = md5;
                    request.set_did_type(if kind == IdKind::Idfa { DidType::IdfaMd5 } else { DidType::OaidMd5 });
                }
                _ => return Err(format!("a bytedance request has no place for this {id_type}")),
            }
        }
        request.device = Some(device);
        Ok(request.encode_to_vec())
    }

    fn read_reply(&self, body: &[u8]) -> Result<Reply, prost::DecodeError> {
        let reply = wire::Rsp::decode(body)?;
        let bids = reply.user_infos.iter().filter(|info| info.is_interested).map(|info| MediaId::Number(info.rta_id));
        Ok(Reply { bids: bids.collect(), fields: fields(&reply) })
    }
}
