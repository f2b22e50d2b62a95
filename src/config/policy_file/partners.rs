//! Checks the `[partners.NAME]` tables. A partner is a company whose user ids a tenant maps to its own.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};
use url::Url;

use super::Checker;
use crate::{limits, text};

/// These two stand in for `{uid}` and `{id}` while a redirect is parsed as a URL.
const UID_MARK: &str = "rta0edge0our0uid";
const ID_MARK: &str = "rta0edge0their0id";

/// A company with which a tenant syncs user ids.
#[derive(Debug)]
pub struct Partner {
    pub name: String,
    /// The URL to which a browser is sent after a sync. It is all ASCII. It has `{uid}`, and may have `{id}`, in its
    /// path or query.
    pub redirect: Option<String>,
    /// The keys with which the partner may sign its calls.
    pub keys: Vec<String>,
    /// The live audiences that each of the partner's tags stands for.
    pub tags: BTreeMap<String, Vec<String>>,
}

/// A `[partners.NAME]` table before it is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [partners.NAME] table")]
pub struct PartnerFile {
    redirect: Option<Spanned<String>>,
    keys: Option<Spanned<Value>>,
    #[serde(default)]
    tags: BTreeMap<Spanned<String>, Vec<Spanned<String>>>,
}

impl Checker<'_> {
    pub(super) fn partner(&mut self, name: &Spanned<String>, file: &PartnerFile) -> Option<Partner> {
        self.source.accept(name, text::check_name("a partner", name.get_ref()));
        let keys = file.keys.as_ref().map_or(Some(Vec::new()), |keys| self.keys("keys", keys))?;
        if keys.is_empty() && !file.tags.is_empty() {
            self.source.error(name, "tags are taken only with the partner's signature; give it `keys`");
        }
        let mut tags = BTreeMap::new();
        for (tag, audiences) in &file.tags {
            self.source.accept(tag, text::check_label("a tag", tag.get_ref()));
            if tag.get_ref().contains(',') {
                self.source.error(tag, "a call separates its tags with commas, so a tag cannot have one");
            }
            tags.insert(tag.get_ref().clone(), self.live_names(audiences));
        }
        let redirect = file.redirect.as_ref().and_then(|url| self.source.accept(url, redirect(url.get_ref())));
        Some(Partner { name: name.get_ref().clone(), redirect, keys, tags })
    }
}

/// What is wrong with a redirect's template.
#[derive(Debug, thiserror::Error)]
enum RedirectError {
    #[error("redirect must be a URL such as \"https://partner.example/sync?buyer={{uid}}\"")]
    NotUrl,
    #[error("redirect may have {{uid}} and {{id}} only in its path and query")]
    PlaceholderInAuthority,
    #[error("only {{uid}} and {{id}} are filled in; write the partner's own braces as %7B and %7D")]
    UnknownPlaceholder,
    #[error("redirect must have {{uid}} where the partner expects our id for the user")]
    MissingUid,
    #[error("redirect may have at most {} bytes", limits::REDIRECT_BYTES)]
    TooLong,
}

/// Checks a redirect's template, and returns it as a normalized URL that still has its placeholders.
fn redirect(configured: &str) -> Result<String, RedirectError> {
    // Parsing would escape the braces, and they could then not be told from those of a URL within the query.
    let marked = configured.replace("{uid}", UID_MARK).replace("{id}", ID_MARK);
    let url = Url::parse(&marked).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(RedirectError::NotUrl)?;
    // A caller chooses the id, and must not choose the host with it.
    if [UID_MARK, ID_MARK].iter().any(|mark| url.authority().contains(mark)) {
        return Err(RedirectError::PlaceholderInAuthority);
    }
    if marked.contains(['{', '}']) {
        return Err(RedirectError::UnknownPlaceholder);
    }
    let url = url.as_str().replace(UID_MARK, "{uid}").replace(ID_MARK, "{id}");
    if !url.contains("{uid}") {
        return Err(RedirectError::MissingUid);
    }
    let fits = url.len() <= limits::REDIRECT_BYTES;
    fits.then_some(url).ok_or(RedirectError::TooLong)
}
