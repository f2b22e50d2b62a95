//! Selects the ids of an index for which an expression holds, to count or to export them.
//!
//! Each segment of ordinals is worked out alone, so segments run in parallel and memory stays small. `not` only flips a
//! flag, which `and` turns into a subtraction; a complement is made at most once, at the very end.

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

/// An expression compiled against one index.
pub struct Selection<'a> {
    index: &'a Index,
    bitmaps: Vec<Bitmap<'a>>,
    term: Term,
    /// The index's retired ids, which a complement must leave out. It is present only if the ids selected are those
    /// outside `term`.
    retired: Option<Bitmap<'a>>,
}

/// An expression without `not`.
enum Term {
    /// An audience, given by its position in `bitmaps`.
    Audience(usize),
    /// The union of the terms.
    Any(Vec<Term>),
    /// The ids that are in every term of `within` and in none of `outside`. `within` is never empty, and has its
    /// smallest term first.
    All { within: Vec<Term>, outside: Vec<Term> },
}

impl Term {
    /// Returns the term, and true if the expression holds outside the term instead of within it.
    fn compile(expression: &Expression<usize>, bitmaps: &[Bitmap]) -> (Self, bool) {
        match expression {
            Expression::Audience(position) => (Self::Audience(*position), false),
            Expression::Not(inner) => {
                let (term, negated) = Self::compile(inner, bitmaps);
                (term, !negated)
            }
            Expression::And(parts) | Expression::Or(parts) => {
                // `a or b` is `not (not a and not b)`.
                let is_or = matches!(expression, Expression::Or(_));
                let mut within = Vec::new();
                let mut outside = Vec::new();
                for (term, negated) in parts.iter().map(|part| Self::compile(part, bitmaps)) {
                    if negated == is_or { &mut within } else { &mut outside }.push(term);
                }
                within.sort_by_cached_key(|term| term.max_ids(bitmaps));
                if within.is_empty() { (Self::Any(outside), !is_or) } else { (Self::All { within, outside }, is_or) }
            }
        }
    }

    /// Returns an upper bound on the number of ids in the term.
    fn max_ids(&self, bitmaps: &[Bitmap]) -> u64 {
        match self {
            Self::Audience(position) => bitmaps[*position].ids(),
            Self::Any(terms) => terms.iter().map(|term| term.max_ids(bitmaps)).sum(),
            Self::All { within, .. } => within[0].max_ids(bitmaps),
        }
    }

    fn ordinals(&self, bitmaps: &[Bitmap], segment: u32, buffer: &mut Vec<u8>) -> Result<RoaringBitmap, IndexError> {
        let mut of = |term: &Self| term.ordinals(bitmaps, segment, buffer);
        match self {
            Self::Audience(position) => bitmaps[*position].segment(segment, buffer),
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
    /// Compiles the expression. `not` is relative to the ids that any audience of the index has now.
    pub fn new(index: &'a Index, expression: &Expression) -> Result<Self, SelectionError> {
        let mut positions = BTreeMap::new();
        let mut bitmaps = Vec::new();
        for name in expression.audiences() {
            if !positions.contains_key(name) {
                positions.insert(name, bitmaps.len());
                bitmaps.push(Bitmap::open(index, &index.audience(name)?.current)?);
            }
        }
        let (term, negated) = Term::compile(&expression.map(&|name| positions[name]), &bitmaps);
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

    /// Calls `visit` with each selected id. It checks all that it will read before it gives the first id, so that
    /// damage never makes a short list.
    pub fn for_each<E: From<IndexError>>(&self, visit: impl FnMut(Digest) -> Result<(), E>) -> Result<(), E> {
        self.verify()?;
        self.for_each_verified(visit)
    }

    /// Checks the dictionary, and every segment that the selection reads, against their checksums.
    pub fn verify(&self) -> Result<(), IndexError> {
        let check = |buffer: &mut _, segment| self.ordinals(segment, buffer).map(drop);
        let (dictionary, bitmaps) = rayon::join(
            || self.index.verify_dictionary(),
            || self.segments().into_par_iter().try_for_each_init(Vec::new, check),
        );
        dictionary.and(bitmaps)
    }

    /// Like `for_each`, for a caller that has already called `verify`. It runs on the calling thread alone.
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
