//! One imported row, and the bytes that it has in temporary files.

use smallvec::SmallVec;

use crate::device::{DigestKey, IdKind};

const ID_BYTES: usize = 17;

#[derive(Clone, Debug, Default)]
pub struct Row<'a> {
    /// The Unix time at which the row was true, or 0 if it does not say.
    pub seen: u32,
    /// The row's ids, without repeats. There is at least one.
    pub ids: SmallVec<[(DigestKey, IdKind); 4]>,
    /// The encoded value of each of the import's attributes.
    pub values: &'a [u8],
}

impl<'a> Row<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.seen.to_ne_bytes());
        out.extend_from_slice(&(self.ids.len() as u32).to_ne_bytes());
        for (key, kind) in &self.ids {
            out.extend_from_slice(&key.0.to_ne_bytes());
            out.push(*kind as u8);
        }
        out.extend_from_slice(self.values);
    }

    /// Reads what `encode` has written.
    pub fn decode(bytes: &'a [u8]) -> Self {
        let number = |at: usize| bytes[at..].first_chunk().map_or(0, |number| u32::from_ne_bytes(*number));
        let (ids, values) = bytes[8..].split_at(number(4) as usize * ID_BYTES);
        let mut row = Self { seen: number(0), values, ..Self::default() };
        for &[key @ .., kind] in ids.as_chunks::<ID_BYTES>().0 {
            row.ids.push((DigestKey(u128::from_ne_bytes(key)), IdKind::ALL[usize::from(kind)]));
        }
        row
    }
}
