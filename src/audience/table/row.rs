//! The row in which a lookup gathers a device's audiences.

use std::ops::Range;

/// The audiences that one device is in, as one bit for each column. It is reused from request to request.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub(super) words: Vec<u64>,
    /// Room for the bits of one id, where those take more than one step to find.
    pub(super) scratch: Vec<u64>,
}

impl Row {
    pub fn has(&self, bit: u32) -> bool {
        self.words.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    pub fn bits(&self) -> impl Iterator<Item = usize> {
        set_bits(&self.words)
    }

    /// Empties the row, and gives it room for this many bits.
    pub(super) fn reset(&mut self, bits: usize) {
        self.words.clear();
        self.words.resize(bits.div_ceil(64), 0);
    }

    pub(super) fn copy_bits(&mut self, from: &Self, bits: Range<usize>) {
        masks(bits).for_each(|(index, mask)| self.words[index] = self.words[index] & !mask | from.words[index] & mask);
    }

    pub(super) fn add_bits(&mut self, from: &Self, bits: Range<usize>) {
        masks(bits).for_each(|(index, mask)| self.words[index] |= from.words[index] & mask);
    }

    pub(super) fn add(&mut self, word_index: usize, word: u64) {
        if let Some(own) = self.words.get_mut(word_index) {
            *own |= word;
        }
    }
}

/// Returns the number of each word that has some of the bits, with a mask of those.
fn masks(bits: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(move |index| {
        let below = |bit: usize| !u64::MAX.unbounded_shl(bit.saturating_sub(index * 64) as u32);
        (index, below(bits.end) & !below(bits.start))
    })
}

/// Returns the positions of the bits that are set, in rising order.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| index * 64 + rest.trailing_zeros() as usize)
    })
}
