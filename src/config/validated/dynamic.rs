//! Amounts that may depend on an attribute.

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::Amount;
use super::attribute::{AttributeId, AttributeTable, Secrecy};
use super::cases::Cases;
use crate::config::document::shapes::{Named, PlainOr, Text};
use crate::config::error::{ConfigError, Result, Within, ensure};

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
    /// The amount for each value of `by`. Keys are patterns as in `match`: an exact key wins, then
    /// the longest pattern.
    cases: Option<Named<DynamicSection>>,
    /// The amount when the attribute gives none.
    default: Option<DynamicSection>,
}

#[derive(Debug)]
pub enum Dynamic<T> {
    Constant(T),
    From {
        attribute: AttributeId,
        default: Box<Self>,
    },
    /// With one amount for each case.
    By {
        cases: Box<Cases>,
        amounts: Vec<Self>,
        default: Box<Self>,
    },
}

impl ChoiceSection {
    /// The attribute, and for `by` its cases. It is not generic, so the module has it only once.
    #[inline(never)]
    fn subject(
        &self,
        is_final: bool,
        table: &AttributeTable,
    ) -> Result<(AttributeId, Option<Box<Cases>>)> {
        let find = if is_final { AttributeTable::find } else { AttributeTable::find_of_request };
        match (&self.from, &self.by, &self.cases) {
            (Some(name), None, None) => {
                let attribute = find(table, name).within("from")?;
                let is_declared = table.secrecy(attribute) == Secrecy::Declared;
                ensure(!is_declared, "from", "cannot be a secret attribute")?;
                Ok((attribute, None))
            }
            (None, Some(name), Some(Named(sections))) => {
                let mut keys = sections.iter().map(|(written, _)| written.as_str());
                let cases =
                    Box::new(Cases::new(find(table, name).within("by")?, &mut keys, table)?);
                Ok((cases.attribute, Some(cases)))
            }
            _ => Err(ConfigError::at("", "expected either `from`, or `by` with `cases`")),
        }
    }
}

impl<T: Amount> Dynamic<T> {
    pub(in crate::config) fn new(section: &DynamicSection, table: &AttributeTable) -> Result<Self> {
        let choice = match section {
            PlainOr::Plain(Text(text)) => return T::parse(text).map(Self::Constant).within(""),
            PlainOr::Map(choice) => choice,
        };
        let default = Box::new(match (&choice.default, T::DEFAULT) {
            (Some(section), _) => Self::new(section, table).within("default")?,
            (None, Some(amount)) => Self::Constant(amount),
            (None, None) => return Err(ConfigError::at("default", "is required")),
        });
        let (attribute, cases) = choice.subject(T::IS_FINAL, table)?;
        let Some(cases) = cases else { return Ok(Self::From { attribute, default }) };
        let sections = choice.cases.as_ref().map_or(&[][..], |Named(it)| it);
        let mut amounts = Vec::with_capacity(sections.len());
        for (written, section) in sections {
            amounts.push(Self::new(section, table).within(format_args!("cases.{written}"))?);
        }
        Ok(Self::By { cases, amounts, default })
    }

    /// This amount and all those nested in it.
    pub fn parts(&self) -> Vec<&Self> {
        let nested: Vec<&Self> = match self {
            Self::Constant(_) => Vec::new(),
            Self::From { default, .. } => vec![default],
            Self::By { amounts, default, .. } => amounts.iter().chain([&**default]).collect(),
        };
        [self].into_iter().chain(nested.into_iter().flat_map(Self::parts)).collect()
    }

    /// Whether it can be other amounts than those that the policy lists.
    pub fn is_open(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Self::From { .. }))
    }

    /// The amounts that the policy lists.
    pub fn constants(&self) -> impl Iterator<Item = T> {
        self.parts().into_iter().filter_map(Self::constant)
    }

    pub fn attributes(&self) -> Vec<AttributeId> {
        let attribute = |part: &Self| match part {
            Self::Constant(_) => None,
            Self::From { attribute, .. } => Some(*attribute),
            Self::By { cases, .. } => Some(cases.attribute),
        };
        self.parts().into_iter().filter_map(attribute).collect()
    }

    pub(in crate::config) fn cases(&self) -> Vec<&Cases> {
        let parts = self.parts().into_iter();
        parts
            .filter_map(|it| if let Self::By { cases, .. } = it { Some(&**cases) } else { None })
            .collect()
    }

    pub fn constant(&self) -> Option<T> {
        match self {
            Self::Constant(amount) => Some(*amount),
            _ => None,
        }
    }
}
