//! Records in memory, in the form that they have in a part: each is a 64-bit key, a length, and that many bytes.

use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone, Default)]
pub struct RecordList {
    pub bytes: Vec<u8>,
}

/// Takes the first record off the bytes. Returns `None` if they do not start with a whole one.
#[inline]
pub fn split_record<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (key, mut rest) = bytes.split_first_chunk()?;
    let length = decode_varint(&mut rest).ok()?;
    let record;
    (record, *bytes) = rest.split_at_checked(length.try_into().ok()?)?;
    Some((u64::from_be_bytes(*key), record))
}

impl RecordList {
    #[inline]
    pub fn push(&mut self, key: u64, record: &[u8]) {
        self.bytes.extend_from_slice(&key.to_be_bytes());
        encode_varint(record.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(record);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || split_record(&mut rest))
    }
}

impl<R: AsRef<[u8]>> FromIterator<(u64, R)> for RecordList {
    fn from_iter<I: IntoIterator<Item = (u64, R)>>(records: I) -> Self {
        let mut list = Self::default();
        records.into_iter().for_each(|(key, record)| list.push(key, record.as_ref()));
        list
    }
}
