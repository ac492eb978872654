//! `match` and `except`, as they are written.

use super::shapes::{Named, OneOrMany, Text};
use super::values::add_value;
use crate::config::error::{Result, Within, ensure};
use crate::config::ids::EntryId;
use crate::config::validated::attribute::{AttributeId, AttributeTable};
use crate::config::validated::matcher::Matcher;

pub type MatcherSection = OneOrMany<Named<OneOrMany<Text>>>;

/// An absent `match` holds for every request.
pub fn for_match(section: Option<MatcherSection>, table: &AttributeTable) -> Result<Matcher> {
    let alternatives = alternatives(section.unwrap_or(OneOrMany::One(Named(Vec::new()))), table)?;
    ensure(!alternatives.is_empty(), "", "is empty, so it would never hold")?;
    Ok(Matcher::new(alternatives))
}

/// An absent `except` holds for no request.
pub fn for_except(section: Option<MatcherSection>, table: &AttributeTable) -> Result<Matcher> {
    let alternatives = alternatives(section.unwrap_or_default(), table)?;
    let exempts_all = alternatives.iter().any(|(_, attributes)| attributes.is_empty());
    ensure(!exempts_all, "", "names no attribute, so it would exempt every request")?;
    Ok(Matcher::new(alternatives))
}

fn alternatives(
    section: MatcherSection,
    table: &AttributeTable,
) -> Result<Vec<(EntryId, Vec<AttributeId>)>> {
    section.convert(|Named(conditions)| {
        let (id, mut attributes) = (table.new_entry(), Vec::with_capacity(conditions.len()));
        for (name, values) in conditions {
            attributes.push(add_condition(&name, values, id, table).within(&name)?);
        }
        Ok((id, attributes))
    })
}

fn add_condition(
    name: &str,
    values: OneOrMany<Text>,
    id: EntryId,
    table: &AttributeTable,
) -> Result<AttributeId> {
    let attribute = table.find_of_request(name).within("")?;
    ensure(!values.as_slice().is_empty(), "", "lists no value, so it would never hold")?;
    values.convert(|Text(text)| add_value(&text, attribute, id, table).within(""))?;
    Ok(attribute)
}
