//! Checks the `[store]` table of `rta-edge.toml`, which chooses between the embedded store and Redis and sets their
//! bounds.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use toml::{Spanned, Value};
use url::Url;

use super::{Secret, secret::SecretError, source::Source};
use crate::{limits, text};

const EXPECTED_DEVICES: u64 = 10_000_000;
const REPEAT_WINDOW: Duration = Duration::from_secs(6 * 3600);
const MAX_LIVE_IDS: u64 = 50_000_000;
const MAX_LOCAL_COUNTS: u64 = 50_000_000;

#[derive(Debug)]
pub struct StoreSettings {
    /// How to reach Redis, or `None` to use the embedded store.
    pub redis: Option<RedisSettings>,
    /// The most counts that the embedded store holds or, with Redis, that the local table of fallback bids does.
    pub max_local_counts: usize,
    /// The most ids that the embedded store's live audiences hold.
    pub max_live_ids: usize,
    /// How long an event is remembered, so that a repeat of it counts nothing.
    pub repeat_window: Duration,
}

#[derive(Clone)]
pub struct RedisSettings {
    /// The servers to contact first. There is at least one, and all have the same scheme, user, password and database.
    pub seeds: Vec<Url>,
    pub ca_file: Option<PathBuf>,
    pub prefix: String,
    pub expected_devices: u64,
}

/// Leaves out the URLs, which may hold a password.
impl fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisSettings").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

/// The `[store]` table before it is checked.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [store] table")]
pub(super) struct StoreFile {
    url: Option<Spanned<Value>>,
    ca_file: Option<Spanned<PathBuf>>,
    prefix: Option<Spanned<String>>,
    expected_devices: Option<Spanned<u64>>,
    max_local_counts: Option<Spanned<u64>>,
    max_live_ids: Option<Spanned<u64>>,
    repeat_window: Option<Spanned<String>>,
}

pub(super) fn check(source: &mut Source, file: StoreFile, folder: &Path) -> StoreSettings {
    let max_local_counts =
        source.within(file.max_local_counts, limits::STORE_ENTRIES).unwrap_or(MAX_LOCAL_COUNTS) as usize;
    let max_live_ids = source.within(file.max_live_ids, limits::STORE_ENTRIES).unwrap_or(MAX_LIVE_IDS) as usize;
    let expected_devices = source.within(file.expected_devices, limits::EXPECTED_DEVICES).unwrap_or(EXPECTED_DEVICES);
    let repeat_window =
        source.duration(&file.repeat_window, Duration::from_secs(1), limits::REPEAT_WINDOW).unwrap_or(REPEAT_WINDOW);
    if let Some(prefix) = &file.prefix {
        let checked = prefix.get_ref().split(':').try_for_each(|part| text::check_name("a key prefix", part));
        source.accept(prefix, checked);
    }
    let seeds = file.url.and_then(|configured| {
        source.accept(&configured, resolve_secret(configured.get_ref(), folder).and_then(|urls| seeds(&urls)))
    });
    if let Some(ca_file) = &file.ca_file {
        if seeds.as_ref().is_none_or(|seeds| seeds[0].scheme() != "rediss") {
            source.error(ca_file, "ca_file needs a rediss:// url");
        } else if let Err(error) = std::fs::File::open(folder.join(ca_file.get_ref())) {
            source.error(ca_file, format!("cannot read ca_file: {error}"));
        }
    }
    let redis = seeds.map(|seeds| RedisSettings {
        seeds,
        ca_file: file.ca_file.map(|path| folder.join(path.get_ref())),
        prefix: file.prefix.map_or("rta".into(), Spanned::into_inner),
        expected_devices,
    });
    StoreSettings { redis, max_local_counts, repeat_window, max_live_ids }
}

/// What is wrong with the `url` setting.
#[derive(Debug, thiserror::Error)]
enum UrlError {
    #[error("cannot read url: {0}")]
    Unreadable(SecretError),
    #[error(
        "url must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], the same with rediss://, or a list of them; \
         write `#`, `/`, `?` and `%` in a password as %23, %2F, %3F and %25"
    )]
    Malformed,
    #[error("the seeds of one cluster must have the same scheme, user, password and database")]
    SeedsDiffer,
}

/// Reads the `url` setting from the file or variable that it names, which may hold several URLs separated by white
/// space. Any other value is returned unchanged.
fn resolve_secret(configured: &Value, folder: &Path) -> Result<Value, UrlError> {
    let Some(secret) = Secret::parse(configured, folder).filter(|_| configured.is_table()) else {
        return Ok(configured.clone());
    };
    let urls = secret.read().map_err(UrlError::Unreadable)?;
    Ok(Vec::from_iter(urls.split_whitespace()).into())
}

/// Parses one Redis URL or a list of them. No error repeats a URL, because it may hold a password.
fn seeds(configured: &Value) -> Result<Vec<Url>, UrlError> {
    let parse = |value: &Value| {
        let url = Url::parse(value.as_str()?).ok()?;
        let database = url.path().trim_start_matches('/');
        let fits = matches!(url.scheme(), "redis" | "rediss")
            && url.host_str().is_some_and(|host| !host.is_empty())
            && (database.is_empty() || database.parse::<u8>().is_ok())
            && url.query().or(url.fragment()).is_none();
        fits.then_some(url)
    };
    let values = configured.as_array().map_or(std::slice::from_ref(configured), Vec::as_slice);
    let seeds: Vec<Url> = values.iter().map(parse).collect::<Option<_>>().ok_or(UrlError::Malformed)?;
    let first = seeds.first().ok_or(UrlError::Malformed)?;
    fn access(url: &Url) -> (&str, &str, Option<&str>, &str) {
        (url.scheme(), url.username(), url.password(), url.path().trim_start_matches('/'))
    }
    if seeds.iter().any(|seed| access(seed) != access(first)) {
        return Err(UrlError::SeedsDiffer);
    }
    Ok(seeds)
}
