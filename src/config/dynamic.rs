//! Amounts that may depend on an attribute.

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::Amount;
use super::attribute::{AttributeId, AttributeTable};
use super::cases::Cases;
use super::error::{ConfigError, Result, Within, ensure};
use super::matcher::Test;
use super::shapes::{Named, PlainOr, Text};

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
            (None, Some(name), Some(Named(sections))) => {
                let mut cases = Box::new(Cases::new(table.find(&name).within("by")?, table));
                let mut amounts = Vec::new();
                for (written, section) in sections {
                    let path = format_args!("cases.{written}");
                    cases.add(&written, table).within(path)?;
                    amounts.push(Self::new(section, table).within(path)?);
                }
                Ok(Self::By { cases, amounts, default })
            }
            _ => Err(ConfigError::at("", "expected either `from`, or `by` with `cases`")),
        }
    }

    pub(super) fn collect_tests<'a>(&'a mut self, tests: &mut Vec<(AttributeId, &'a mut Test)>) {
        match self {
            Self::Constant(_) => {}
            Self::From { default, .. } => default.collect_tests(tests),
            Self::By { cases, amounts, default } => {
                tests.extend(cases.tests_mut());
                amounts.iter_mut().for_each(|amount| amount.collect_tests(tests));
                default.collect_tests(tests);
            }
        }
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

    pub fn attributes(&self) -> Vec<AttributeId> {
        let attribute = |part: &Self| match part {
            Self::Constant(_) => None,
            Self::From { attribute, .. } => Some(*attribute),
            Self::By { cases, .. } => Some(cases.attribute),
        };
        self.parts().into_iter().filter_map(attribute).collect()
    }

    pub(super) fn cases(&self) -> Vec<&Cases> {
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
