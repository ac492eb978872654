//! Amounts that may depend on an attribute.

use super::amounts::Amount;
use super::attribute::AttributeId;
use super::cases::Cases;
use crate::money::Measure;

#[derive(Debug)]
pub enum Dynamic<T> {
    Constant(T),
    From {
        attribute: AttributeId,
        measure: Measure,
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

    /// The attributes whose values are taken as the amount.
    pub fn sources(&self) -> impl Iterator<Item = AttributeId> {
        let source =
            |it: &Self| if let Self::From { attribute, .. } = it { Some(*attribute) } else { None };
        self.parts().into_iter().filter_map(source)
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
