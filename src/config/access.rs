//! Who may use the admin API, and how much each tenant may have: `[admin] token`, `[tenants.NAME]` and `[quotas]`.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::Path,
};

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Secret, source::Source};
use crate::{limits, text};

/// The admin API's tokens and the tenants' quotas, as the settings give them. No token has been read yet.
#[derive(Debug, Default)]
pub struct Access {
    pub operator_tokens: Vec<Secret>,
    tenants: BTreeMap<String, (Vec<Secret>, Quotas)>,
    /// The `[quotas]` table, which applies wherever a tenant has no quota of its own.
    default_quotas: Quotas,
}

/// The operator's limits on one tenant. `None` means that no quota is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
pub struct Quotas {
    pub max_ids: Option<u64>,
    pub max_strategies: Option<u64>,
    pub max_writes_per_s: Option<u64>,
}

/// Who a caller of the admin API is, according to its token.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Operator,
    Tenant(String),
}

/// The role of each admin token, keyed by the token's SHA-256 so that the time a lookup takes reveals nothing about the
/// tokens. It is empty if the API needs no token.
pub struct Tokens(HashMap<Vec<u8>, Role>);

/// A `[tenants.NAME]` table or the `[quotas]` table, before it is checked.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [tenants.NAME] or [quotas] table")]
pub(super) struct TenantFile {
    token: Option<Spanned<Value>>,
    max_ids: Option<Spanned<u64>>,
    max_strategies: Option<Spanned<u64>>,
    max_writes_per_s: Option<Spanned<u64>>,
}

impl TenantFile {
    fn quotas(&self, source: &mut Source, defaults: Quotas) -> Quotas {
        let mut quota = |configured: &Option<Spanned<u64>>| source.within(configured.clone(), limits::QUOTA);
        Quotas {
            max_ids: quota(&self.max_ids).or(defaults.max_ids),
            max_strategies: quota(&self.max_strategies).or(defaults.max_strategies),
            max_writes_per_s: quota(&self.max_writes_per_s).or(defaults.max_writes_per_s),
        }
    }
}

impl Quotas {
    pub fn check_ids(self, tenant: &str, ids: u64) -> Result<(), String> {
        check_quota(tenant, ("max_ids", self.max_ids), ids, "ids in its imported and remote audiences")
    }

    pub fn check_strategies(self, tenant: &str, strategies: usize) -> Result<(), String> {
        check_quota(tenant, ("max_strategies", self.max_strategies), strategies as u64, "strategies")
    }
}

fn check_quota(tenant: &str, (key, most): (&str, Option<u64>), amount: u64, what: &str) -> Result<(), String> {
    match most.filter(|&most| amount > most) {
        Some(most) => Err(format!("tenant `{tenant}` would have {amount} {what}, and its quota {key} is {most}")),
        None => Ok(()),
    }
}

impl Access {
    pub(super) fn check(
        source: &mut Source,
        operator: &Option<Spanned<Value>>,
        tenants: &BTreeMap<Spanned<String>, TenantFile>,
        defaults: &TenantFile,
        folder: &Path,
    ) -> Self {
        if let Some(token) = &defaults.token {
            source.error(token, "a token belongs to one tenant; put it under [tenants.NAME]");
        }
        let default_quotas = defaults.quotas(source, Quotas::default());
        let operator_tokens = Secret::check_all(source, "token", operator, folder);
        let tenant = |(name, file): (&Spanned<String>, &TenantFile)| {
            source.accept(name, text::check_name("a tenant", name.get_ref()));
            if let Some(token) = file.token.as_ref().filter(|_| operator.is_none()) {
                source.error(token, "with no `token` under [admin] anyone is the operator; set that too");
            }
            let tokens = Secret::check_all(source, "token", &file.token, folder);
            (name.get_ref().clone(), (tokens, file.quotas(source, default_quotas)))
        };
        Self { tenants: tenants.iter().map(tenant).collect(), operator_tokens, default_quotas }
    }

    pub fn quotas(&self, tenant: &str) -> Quotas {
        self.tenants.get(tenant).map_or(self.default_quotas, |(_, quotas)| *quotas)
    }

    /// Reads the tokens for an admin listener on `listen`. A tenant's token that cannot be used locks out only that
    /// tenant, and a message for each such token is returned beside the usable ones.
    pub fn read_tokens(&self, listen: SocketAddr) -> Result<(Tokens, Vec<String>), String> {
        if self.operator_tokens.is_empty() && !listen.ip().to_canonical().is_loopback() {
            return Err(format!(
                "the admin listener on {listen} can be reached from other machines, so it needs a token; under \
                 [admin], set token = {{ file = \"PATH\" }}, or listen on 127.0.0.1"
            ));
        }
        let mut tokens = HashMap::new();
        let mut errors = Vec::new();
        for secret in &self.operator_tokens {
            let hash = hash_of(secret).map_err(|fault| format!("cannot use the token under [admin]: {fault}"))?;
            tokens.insert(hash, Role::Operator);
        }
        let mut shared = Vec::new();
        for (tenant, secret) in self.tenants.iter().flat_map(|(name, it)| it.0.iter().map(move |secret| (name, secret)))
        {
            let role = Role::Tenant(tenant.clone());
            match hash_of(secret).map(|hash| (tokens.insert(hash.clone(), role), hash)) {
                Ok((Some(Role::Operator), _)) => {
                    return Err(format!("tenant `{tenant}` has the same token as the operator"));
                }
                Ok((Some(Role::Tenant(other)), hash)) if other != *tenant => {
                    errors.push(format!("tenants `{other}` and `{tenant}` have the same token, so it is of no use"));
                    shared.push(hash);
                }
                Ok(_) => {}
                Err(fault) => errors.push(format!("cannot use the token of tenant `{tenant}`: {fault}")),
            }
        }
        tokens.retain(|hash, _| !shared.contains(hash));
        Ok((Tokens(tokens), errors))
    }
}

/// Reads a token, checks its length and characters, and returns its SHA-256.
fn hash_of(secret: &Secret) -> Result<Vec<u8>, String> {
    let token = secret.read()?;
    if token.len() < limits::LEAST_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let least = limits::LEAST_TOKEN_BYTES;
        return Err(format!(
            "it must have at least {least} ASCII characters and no space; `openssl rand -hex 16` makes one"
        ));
    }
    Ok(digest(&SHA256, token.as_bytes()).as_ref().into())
}

impl Tokens {
    pub fn are_needed(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns the caller's role, or `None` if its token is missing or unknown. If no tokens are configured, every
    /// caller is the operator.
    pub fn role(&self, token: Option<&str>) -> Option<Role> {
        if !self.are_needed() {
            return Some(Role::Operator);
        }
        self.0.get(digest(&SHA256, token?.as_bytes()).as_ref()).cloned()
    }
}
