//! Explains how the running server would decide a request, by the policies that it has in force.

use std::sync::Arc;

use super::Publisher;
use crate::{
    clock::unix_now_ms,
    decide::Windows,
    explain::{ExplainContext, Explanation, Scope},
    media::MediumRequest,
    store::Store,
};

/// Explains decisions by the snapshot in force and the store's present counts, and changes neither.
pub struct Explainer {
    pub(super) publisher: Arc<Publisher>,
    pub(super) store: Arc<dyn Store>,
}

impl Explainer {
    /// Explains the request, or returns `None` if it is not a request of the channel's medium. May block on
    /// Redis.
    pub fn explain(&self, channel: usize, request: &MediumRequest, scope: Scope) -> Option<Explanation> {
        // Snapshots are published under this lock, so `loaded` and `snapshot` come from the same load.
        let state = self.publisher.lock();
        let loaded = state.loaded.clone();
        let snapshot = &self.publisher.published().snapshot;
        drop(state);
        let mut windows = Windows::new(self.publisher.settings.timezone.clone());
        let windows = windows.move_to_ms(unix_now_ms());
        let explain_context = ExplainContext { snapshot, store: &*self.store, channel, windows };
        let policies = Vec::from_iter(loaded.tenants.values().map(|tenant| &tenant.policy));
        let mut explanation = Explanation::new(&explain_context, &policies, request, scope)?;
        for tenant in loaded.outcome.refused.keys().filter(|tenant| scope.has(tenant)) {
            let runs = if loaded.tenants.contains_key(tenant) { "an earlier policy" } else { "no policy" };
            explanation
                .notes
                .push(format!("Tenant `{tenant}` was refused, and runs {runs}; `rta-edge status` says why."));
        }
        Some(explanation)
    }
}
