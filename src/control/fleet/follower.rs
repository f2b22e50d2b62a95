//! A node's knowledge of the policies in Redis.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

use super::{Head, Registry, registry::TOPIC};
use crate::{
    config::{Document, Proposal},
    control::load::Proposals,
    store::redis::Board,
};

#[derive(Default)]
pub struct Follower {
    /// `None` until Redis has been read.
    token: Option<String>,
    /// With no document for a tenant that is deleted.
    latest: BTreeMap<String, (Head, Option<Arc<Document>>)>,
}

impl Follower {
    pub fn has_read(&self) -> bool {
        self.token.is_some()
    }

    /// Returns whether anything has changed.
    pub fn refresh(&mut self, board: Board) -> Result<bool> {
        let (token, registry) = (Some(board.token(TOPIC)?), Registry(board));
        if token == self.token {
            return Ok(false);
        }
        let mut latest = BTreeMap::new();
        for (tenant, head) in registry.heads()? {
            let document = match self.latest.get(&tenant) {
                Some((known, document)) if *known == head => document.clone(),
                _ => registry.document(&tenant, head.version)?.map(Arc::new),
            };
            if document.is_some() == head.stamp.is_some() {
                latest.insert(tenant, (head, document));
            }
        }
        (self.token, self.latest) = (token, latest);
        Ok(true)
    }

    /// A tenant that Redis does not know of stays as it is. Only a deletion removes one, so a Redis that has lost its
    /// data stops no bidding.
    pub fn apply_to(&self, proposals: &mut Proposals) {
        for (tenant, (head, document)) in &self.latest {
            match document {
                Some(document) => {
                    proposals.insert(tenant.clone(), Proposal::given(tenant, document.clone(), Some(head.version)))
                }
                None => proposals.remove(tenant),
            };
        }
    }
}
