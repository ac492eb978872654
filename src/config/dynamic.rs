//! Amounts that may depend on an attribute.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::Amount;
use super::attribute::{AttributeId, AttributeTable};
use super::error::{ConfigError, Result, Within, ensure};
use super::patterns::literal;
use super::shapes::{PlainOr, Text};

pub type DynamicSection = PlainOr<Text, Box<ChoiceSection>>;

/// An amount that is read `from` an attribute, or chosen `by` one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Choice")]
pub struct ChoiceSection {
    /// The attribute whose value is the amount.
    from: Option<String>,
    /// The attribute whose value picks one of the cases.
    by: Option<String>,
    /// The amount for each value of `by`.
    cases: Option<BTreeMap<String, DynamicSection>>,
    /// The amount when the attribute gives none.
    default: Option<DynamicSection>,
}

#[derive(Debug)]
pub enum Dynamic<T> {
    Constant(T),
    From { attribute: AttributeId, default: Box<Self> },
    By { attribute: AttributeId, cases: BTreeMap<Vec<u8>, Self>, default: Box<Self> },
}

impl<T: Amount> Dynamic<T> {
    pub(super) fn new(section: DynamicSection, table: &AttributeTable) -> Result<Self> {
        let choice = match section {
            PlainOr::Plain(Text(text)) => return T::parse(&text).map(Self::Constant).within(""),
            PlainOr::Map(choice) => *choice,
        };
        let default = Box::new(match (choice.default, T::DEFAULT) {
            (Some(section), _) => Self::new(section, table).within("default")?,
            (None, Some(amount)) => Self::Constant(amount),
            (None, None) => return Err(ConfigError::at("default", "is required")),
        });
        match (choice.from, choice.by, choice.cases) {
            (Some(name), None, None) => {
                let attribute = table.find(&name).within("from")?;
                ensure(!table.is_secret(attribute), "from", "cannot be a secret attribute")?;
                Ok(Self::From { attribute, default })
            }
            (None, Some(name), Some(sections)) => {
                let attribute = table.find(&name).within("by")?;
                let cases = Self::cases(sections, attribute, table).within("cases")?;
                Ok(Self::By { attribute, cases, default })
            }
            _ => Err(ConfigError::at("", "expected either `from`, or `by` with `cases`")),
        }
    }

    fn cases(
        sections: BTreeMap<String, DynamicSection>,
        attribute: AttributeId,
        table: &AttributeTable,
    ) -> Result<BTreeMap<Vec<u8>, Self>> {
        let mut cases = BTreeMap::new();
        for (written, section) in sections {
            let value = literal(&written, attribute, table).within(&written)?;
            let earlier = cases.insert(value, Self::new(section, table).within(&written)?);
            ensure(earlier.is_none(), &written, "is another spelling of an earlier case")?;
        }
        Ok(cases)
    }

    /// This amount and all those nested in it.
    pub fn parts(&self) -> Vec<&Self> {
        let nested: Vec<&Self> = match self {
            Self::Constant(_) => Vec::new(),
            Self::From { default, .. } => vec![default],
            Self::By { cases, default, .. } => cases.values().chain([&**default]).collect(),
        };
        [self].into_iter().chain(nested.into_iter().flat_map(Self::parts)).collect()
    }

    pub fn attributes(&self) -> Vec<AttributeId> {
        let attribute = |part: &Self| match part {
            Self::Constant(_) => None,
            Self::From { attribute, .. } | Self::By { attribute, .. } => Some(*attribute),
        };
        self.parts().into_iter().filter_map(attribute).collect()
    }

    pub fn constant(&self) -> Option<T> {
        match self {
            Self::Constant(amount) => Some(*amount),
            _ => None,
        }
    }
}
