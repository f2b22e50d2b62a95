//! Audiences: from users' files, through a tenant's index, to the table that requests read.

mod expression;
pub mod import;
pub mod index;
mod listing;
mod pattern;
mod selection;
mod table;

pub use expression::{Expression, check_audience_name};
pub use listing::{Listed, NotImported, list};
pub use pattern::NamePattern;
pub use selection::{Selection, SelectionError};
pub use table::{Columns, Row, Table, set_bits};
