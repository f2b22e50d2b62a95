//! From users' TOML files to checked settings, so that the request path validates nothing.

mod mentions;
mod policy;
mod policy_file;
mod settings;
mod source;
mod store;
mod terms;

pub use mentions::{live_names, mentions};
#[cfg(test)]
pub use policy::Registration;
pub use policy::{
    Cap, Condition, Counted, EventKind, Expiry, Fallback, MediaId, Period, Policy, Price, Scope, Strategy,
};
pub use settings::{Channel, Settings, admin_address};
pub use source::{Problem, Problems};
pub use store::{RedisSettings, StoreSettings};
pub use terms::{IdForm, PriceTerms, Terms};
