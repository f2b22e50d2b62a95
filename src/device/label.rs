//! Infers the type of id from a label: a table's header, a JSON key, or a parameter of a link.

use smallvec::SmallVec;

use super::{IdKind, IdType};

const LONGEST_LABEL_BYTES: usize = 48;
/// Words that say the ids are hashed. Of two that start alike, the longer is first.
const HASHED: [&str; 8] = ["md5sum", "md5", "hashed", "hash", "加密后", "加密", "密文", "哈希"];
/// Words that may stand before or after a kind of device id, and change nothing.
const FILLERS: [&str; 19] = [
    "device",
    "user",
    "raw",
    "plain",
    "value",
    "ios",
    "设备",
    "用户",
    "手机",
    "苹果",
    "号码",
    "号",
    "码",
    "值",
    "明文",
    "原值",
    "原始",
    "未加密",
    "标识",
];

impl IdType {
    /// Reads `oaid`, `IMEI_MD5`, `md5(idfa)`, `hash_oaid`, `Android ID`, `t.caid1`, `IMEI号`, `设备OAID` and the like.
    /// It allocates nothing.
    pub fn from_label(label: &str) -> Option<Self> {
        // Hive puts the table's name before each column's.
        let label = label.rsplit_once('.').map_or(label, |(_, column)| column);
        if label.len() > LONGEST_LABEL_BYTES || label.bytes().filter(u8::is_ascii_digit).count() > 2 {
            return None;
        }
        let mut letters = SmallVec::<[u8; LONGEST_LABEL_BYTES]>::new();
        for letter in label.chars().filter(|c| c.is_alphanumeric()) {
            letters.extend_from_slice(letter.to_ascii_lowercase().encode_utf8(&mut [0; 4]).as_bytes());
        }
        let letters = str::from_utf8(&letters).ok()?;
        if letters == "uid" {
            return Some(Self::Raw(IdKind::Uid));
        }

        let mut stem = letters;
        let mut is_hashed = false;
        loop {
            if let Some(rest) = without_one_of(&FILLERS, stem) {
                stem = rest;
            } else if let Some(rest) = without_one_of(&HASHED, stem) {
                stem = rest;
                is_hashed = true;
            } else {
                break;
            }
        }
        let names_device = (letters.contains("device") || letters.contains("设备")) && !letters.contains("手机号");
        let kind = match stem {
            "oaid" | "androidoaid" | "安卓oaid" => IdKind::Oaid,
            "idfa" => IdKind::Idfa,
            "imei" | "imei1" | "imei2" | "meid" | "androidimei" | "安卓imei" => IdKind::Imei,
            "androidid" | "安卓id" => IdKind::AndroidId,
            "caid" | "caid1" | "caid2" | "qaid" => IdKind::Caid,
            "openid" if letters == stem => IdKind::Openid,
            "muid" => return Some(Self::Md5(IdKind::Other)),
            "" | "id" if is_hashed && names_device => IdKind::Other,
            // `user_md5` and `手机号MD5` are hashes of other things.
            "" if matches!(letters, "md5" | "md5sum" | "md5hash" | "md5值" | "md5加密") => IdKind::Other,
            _ => return None,
        };
        Some(if is_hashed { Self::Md5(kind) } else { Self::Raw(kind) })
    }
}

/// Strips the first of the words that the text starts or ends with. Returns `None` if there is no such word.
fn without_one_of<'a>(words: &[&str], text: &'a str) -> Option<&'a str> {
    words.iter().find_map(|word| text.strip_prefix(word).or_else(|| text.strip_suffix(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_names_its_type_in_english_or_chinese() {
        for (id_type, labels) in [
            ("oaid", "oaid|OAID|设备OAID|OAID（明文）|device_oaid|t.oaid|安卓OAID|OAID(未加密)"),
            ("oaid_md5", "hash_oaid|OAID (MD5)|设备OAID_MD5|OAID（MD5加密）|oaid_md5sum"),
            ("imei", "IMEI号|IMEI号码|手机IMEI|imei2|MEID|deviceImei|IMEI码"),
            ("imei_md5", "IMEI号MD5|加密IMEI|md5(imei)|imei1_md5"),
            ("idfa", "IDFA值|ios_idfa|用户IDFA"),
            ("android_id", "Android ID|安卓ID|androidid"),
            ("caid", "caid1|QAID"),
            ("caid_md5", "hash_qaid|hash_caid|caid2_md5"),
            ("md5", "md5|muid|MD5值|设备号MD5|device_id_md5|hashed_device"),
            ("uid", "uid|U_ID"),
            ("openid", "open_id"),
        ] {
            for label in labels.split('|') {
                assert_eq!(IdType::from_label(label), id_type.parse().ok(), "{label}");
            }
        }
    }

    #[test]
    fn a_label_that_only_mentions_a_type_names_none() {
        let labels = "|id|user_id|device_id|设备号|has_oaid|oaid_type|OAID数量|是否有IMEI|imei_sha256|手机号MD5|设备手机号MD5|user_md5|hash|\
                      uid_md5|inviter_oaid|android";
        for label in labels.split('|') {
            assert_eq!(IdType::from_label(label), None, "{label}");
        }
    }
}
