//! Reads the raw (unhashed) ids in a medium's bid request.
//!
//! These are hashed as the medium sent them, whatever their shape, because the medium hashes the same text wherever it
//! sends an MD5. The exceptions are values whose hash no audience could contain: with one of those, a device would get
//! past every exclusion list.

use crate::{
    device::{Dropped, IdKind, Ids, shape},
    text,
};

/// Adds the value of a field that the medium's protocol describes as a raw id.
#[inline]
pub fn add_raw(ids: &mut Ids, kind: IdKind, id: &str) {
    match kind {
        _ if id.is_empty() => {}
        _ if !text::is_present(id) => ids.trace_dropped(Some(kind), id, Dropped::Junk),
        // No raw id of these kinds has 32 hex digits, so the medium has hashed it already.
        IdKind::Idfa | IdKind::Imei | IdKind::AndroidId if shape::is_md5(id) => _ = ids.add_md5(kind, id),
        _ => ids.add_raw(kind, id),
    }
}
