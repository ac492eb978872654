//! `match` and `except`.

use ipnet::IpNet;

use super::attribute::{AttributeId, AttributeTable};
use super::client_ip::network;
use super::error::{Result, Within, ensure};
use super::patterns::Patterns;
use super::shapes::{Named, OneOrMany, Text};

pub type MatcherSection = OneOrMany<Named<OneOrMany<Text>>>;

/// Holds when all the conditions of one alternative do.
#[derive(Debug, Default)]
pub struct Matcher {
    pub alternatives: Vec<Vec<Condition>>,
}

#[derive(Debug)]
pub struct Condition {
    pub attribute: AttributeId,
    pub test: Test,
}

#[derive(Debug)]
pub enum Test {
    Networks(Vec<IpNet>),
    Text(Patterns),
}

impl Matcher {
    /// An absent `match` holds for every request.
    pub(super) fn for_match(
        section: Option<MatcherSection>,
        table: &AttributeTable,
    ) -> Result<Self> {
        let Some(section) = section else { return Ok(Self { alternatives: vec![Vec::new()] }) };
        let matcher = Self::new(section, table)?;
        ensure(!matcher.alternatives.is_empty(), "", "is empty, so it would never hold")?;
        Ok(matcher)
    }

    /// An absent `except` holds for no request.
    pub(super) fn for_except(
        section: Option<MatcherSection>,
        table: &AttributeTable,
    ) -> Result<Self> {
        let matcher = Self::new(section.unwrap_or_default(), table)?;
        let exempts_all = matcher.alternatives.iter().any(Vec::is_empty);
        ensure(!exempts_all, "", "names no attribute, so it would exempt every request")?;
        Ok(matcher)
    }

    fn new(section: MatcherSection, table: &AttributeTable) -> Result<Self> {
        let condition =
            |(name, values): (String, _)| Condition::new(&name, values, table).within(&name);
        let alternatives =
            section.convert(|Named(map)| map.into_iter().map(condition).collect())?;
        Ok(Self { alternatives })
    }

    pub(super) fn tests_mut(&mut self) -> impl Iterator<Item = (AttributeId, &mut Test)> {
        self.alternatives.iter_mut().flatten().map(|it| (it.attribute, &mut it.test))
    }

    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        self.alternatives.iter().flatten().map(|condition| condition.attribute)
    }
}

/// Lets all patterns of each attribute be matched in one pass.
pub fn share_scanners(mut tests: Vec<(AttributeId, &mut Test)>) -> Result<()> {
    while let Some(&(attribute, _)) = tests.first() {
        let own = tests.extract_if(.., |(other, _)| *other == attribute);
        let patterns = own.filter_map(|(_, test)| match test {
            Test::Text(patterns) => Some(patterns),
            Test::Networks(_) => None,
        });
        Patterns::share_scanner(patterns.collect()).within("policies")?;
    }
    Ok(())
}

impl Condition {
    fn new(name: &str, values: OneOrMany<Text>, table: &AttributeTable) -> Result<Self> {
        let attribute = table.find_of_request(name).within("")?;
        let is_empty = matches!(&values, OneOrMany::Many(values) if values.is_empty());
        ensure(!is_empty, "", "lists no value, so it would never hold")?;
        let test = if attribute == AttributeId::IP {
            Test::Networks(values.convert(|Text(text)| network(&text).within(""))?)
        } else {
            let mut patterns = Patterns::default();
            values.convert(|Text(text)| patterns.add(&text, attribute, table).within(""))?;
            Test::Text(patterns)
        };
        Ok(Self { attribute, test })
    }
}
