//! Checks the conditions in a contract, by which a field marks a ping, a test or a doubtful id.

use super::{
    fields::{Code, FieldId, Fields},
    item::{Fault, Item},
};

/// A test that holds if any of a field's values is one of the codes.
pub struct Condition {
    pub field: FieldId,
    pub codes: Vec<Code>,
}

impl Condition {
    /// Reads a path, which stands for that field being true or 1, or a table like `{ field = "type", is = [2, 3] }`.
    pub(super) fn read(item: &Item, fields: &mut Fields) -> Result<Self, Fault> {
        if item.as_entries().is_none() {
            let field = fields.add(item)?;
            return Ok(Self { field, codes: vec![Code { text: "true".into(), number: Some(1) }] });
        }
        let field = fields.add(item.expect_keys(&["field", "is"])?.require("field")?)?;
        let values = item.require("is")?;
        let code = |value: &Item| fields.code(field, value.constant()?).map_err(|message| value.fault(message));
        match values.items() {
            [] => Err(values.fault("this is empty, so it would never hold")),
            values => Ok(Self { field, codes: values.iter().map(code).collect::<Result<_, _>>()? }),
        }
    }
}
