//! The ids of an index for which an expression holds, to count or to export.
//!
//! Each segment of ordinals is worked out alone, so segments run in parallel and memory stays small. `not` only
//! flips a flag, which `and` turns into a subtraction; a complement is made at most once, at the very end.

use std::collections::BTreeMap;

use rayon::prelude::*;
use roaring::{MultiOps, RoaringBitmap};

use super::{
    Expression,
    index::{Bitmap, Index, IndexError, SEGMENT_BITS, UnknownAudience, damaged},
};
use crate::device::Digest;

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error(transparent)]
    Unknown(#[from] UnknownAudience),
    #[error(transparent)]
    Index(#[from] IndexError),
}

pub struct Selection<'a> {
    index: &'a Index,
    bitmaps: Vec<Bitmap<'a>>,
    term: Term,
    /// Present if the ids selected are those outside `term`.
    retired: Option<Bitmap<'a>>,
}

/// An expression without `not`.
enum Term {
    /// A place in `bitmaps`.
    Audience(usize),
    Any(Vec<Term>),
    /// `within` is never empty, and has its smallest term first.
    All {
        within: Vec<Term>,
        outside: Vec<Term>,
    },
}

impl Term {
    /// The term, and whether the expression holds outside it instead of within.
    fn compile(expression: &Expression<usize>, bitmaps: &[Bitmap]) -> (Self, bool) {
        match expression {
            Expression::Audience(place) => (Self::Audience(*place), false),
            Expression::Not(inner) => {
                let (term, negated) = Self::compile(inner, bitmaps);
                (term, !negated)
            }
            Expression::And(parts) | Expression::Or(parts) => {
                // `a or b` is `not (not a and not b)`.
                let is_or = matches!(expression, Expression::Or(_));
                let (mut within, mut outside) = (Vec::new(), Vec::new());
                for (term, negated) in parts.iter().map(|part| Self::compile(part, bitmaps)) {
                    if negated == is_or { &mut within } else { &mut outside }.push(term);
                }
                within.sort_by_cached_key(|term| term.most_ids(bitmaps));
                if within.is_empty() { (Self::Any(outside), !is_or) } else { (Self::All { within, outside }, is_or) }
            }
        }
    }

    fn most_ids(&self, bitmaps: &[Bitmap]) -> u64 {
        match self {
            Self::Audience(place) => bitmaps[*place].ids(),
            Self::Any(terms) => terms.iter().map(|term| term.most_ids(bitmaps)).sum(),
            Self::All { within, .. } => within[0].most_ids(bitmaps),
        }
    }

    fn ordinals(&self, bitmaps: &[Bitmap], segment: u32, buffer: &mut Vec<u8>) -> Result<RoaringBitmap, IndexError> {
        let mut of = |term: &Self| term.ordinals(bitmaps, segment, buffer);
        match self {
            Self::Audience(place) => bitmaps[*place].segment(segment, buffer),
            Self::Any(terms) => terms.iter().map(of).union(),
            Self::All { within, outside } => {
                let mut ordinals = of(&within[0])?;
                for term in &within[1..] {
                    if !ordinals.is_empty() {
                        ordinals &= of(term)?;
                    }
                }
                for term in outside {
                    if !ordinals.is_empty() {
                        ordinals -= of(term)?;
                    }
                }
                Ok(ordinals)
            }
        }
    }
}

impl<'a> Selection<'a> {
    /// `not` is relative to the ids that any audience of the index has now.
    pub fn new(index: &'a Index, expression: &Expression) -> Result<Self, SelectionError> {
        let (mut places, mut bitmaps) = (BTreeMap::new(), Vec::new());
        for name in expression.audiences() {
            if !places.contains_key(name) {
                places.insert(name, bitmaps.len());
                bitmaps.push(Bitmap::open(index, &index.audience(name)?.current)?);
            }
        }
        let (term, negated) = Term::compile(&expression.map(&|name| places[name]), &bitmaps);
        let retired = negated.then(|| Bitmap::open(index, index.retired())).transpose()?;
        Ok(Self { index, bitmaps, term, retired })
    }

    fn segments(&self) -> std::ops::Range<u32> {
        0..self.index.ids().div_ceil(1 << SEGMENT_BITS) as u32
    }

    pub fn count(&self) -> Result<u64, IndexError> {
        let count = |buffer: &mut _, segment| Ok(self.term.ordinals(&self.bitmaps, segment, buffer)?.len());
        let within = self.segments().into_par_iter().map_init(Vec::new, count).sum::<Result<u64, IndexError>>()?;
        if self.retired.is_none() {
            return Ok(within);
        }
        self.index.current_ids().checked_sub(within).ok_or_else(|| self.index.error(damaged("a member is retired")))
    }

    /// Checks all that it will read before it gives the first id, so that damage never makes a short list.
    pub fn for_each<E: From<IndexError>>(&self, visit: impl FnMut(Digest) -> Result<(), E>) -> Result<(), E> {
        self.verify()?;
        self.for_each_verified(visit)
    }

    pub fn verify(&self) -> Result<(), IndexError> {
        let check = |buffer: &mut _, segment| self.ordinals(segment, buffer).map(drop);
        let (dictionary, bitmaps) = rayon::join(
            || self.index.verify_dictionary(),
            || self.segments().into_par_iter().try_for_each_init(Vec::new, check),
        );
        dictionary.and(bitmaps)
    }

    /// On the calling thread alone.
    pub fn for_each_verified<E: From<IndexError>>(
        &self,
        mut visit: impl FnMut(Digest) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = Vec::new();
        for segment in self.segments() {
            let ordinals = self.ordinals(segment, &mut buffer)?;
            self.index.keys_of(&ordinals, &mut buffer)?.try_for_each(|key| visit(key.digest()))?;
        }
        Ok(())
    }

    fn ordinals(&self, segment: u32, buffer: &mut Vec<u8>) -> Result<RoaringBitmap, IndexError> {
        let within = self.term.ordinals(&self.bitmaps, segment, buffer)?;
        let Some(retired) = &self.retired else { return Ok(within) };
        let end = self.index.ids().min(u64::from(segment + 1) << SEGMENT_BITS);
        let mut all = RoaringBitmap::new();
        all.insert_range(segment << SEGMENT_BITS..end as u32);
        Ok(all - retired.segment(segment, buffer)? - within)
    }
}

#[cfg(test)]
mod tests;
