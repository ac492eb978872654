//! A set of rules, and the requests that it applies to.

use std::collections::BTreeSet;
use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::attribute::{Attribute, AttributeId, AttributeTable, Origin};
use super::matcher::{Matcher, MatcherSection};
use super::redis::{OnError, Redis};
use super::response::{Response, ResponseSection};
use super::rule::Rule;
use crate::config::document::rule::{RuleSection, check_id};
use crate::config::document::shapes::Text;
use crate::config::error::{Result, Within, ensure};
use crate::config::ids::PolicyId;

/// Rules, and the requests that they apply to. Every policy that matches applies.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `id` and `rules`")]
#[schemars(rename = "Policy")]
pub struct PolicySection {
    /// Starts the names of the policy's rules.
    id: Text,
    /// The requests that the policy applies to. Default: all.
    #[serde(rename = "match")]
    matches: Option<MatcherSection>,
    /// Requests that are exempt from this policy.
    except: Option<MatcherSection>,
    /// Count, log and report, but never refuse, delay or set a header.
    #[serde(default)]
    shadow: bool,
    /// Overrides redis.on_error. Among a request's policies, the strictest wins.
    on_error: Option<OnError>,
    response: Option<ResponseSection>,
    /// A request is charged in all of its rules, or in none.
    pub(in crate::config) rules: Vec<RuleSection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Enforcement {
    Enforced,
    /// Counted, logged and reported, but never a cause to refuse, delay or set a header.
    Shadow,
}

#[derive(Debug)]
pub struct Policy {
    pub id: String,
    pub matches: Matcher,
    pub except: Matcher,
    pub enforcement: Enforcement,
    pub on_error: OnError,
    pub response: Response,
    /// Its places among the rules of all policies.
    pub(in crate::config) rules: Range<usize>,
    /// The values from Redis that the policy and the top-level `except` read, and those that name
    /// their fields.
    pub lookups: Vec<AttributeId>,
    /// Of the attributes that it reads in those ways, the ones that can come from the request's body.
    pub body_attributes: Vec<AttributeId>,
    /// Whether the policy itself gives these fields, for `check`.
    pub(in crate::config) has_own_on_error: bool,
    pub(in crate::config) has_own_response: bool,
}

impl Policy {
    pub fn is_shadow(&self) -> bool {
        self.enforcement == Enforcement::Shadow
    }

    /// Whether the answer on `quota_path` lists its rules.
    pub fn shows_quotas(&self) -> bool {
        !self.is_shadow() && !self.response.headers.is_empty()
    }
}

/// What a policy takes from the top of the document.
pub struct Inherited<'a> {
    pub attributes: &'a AttributeTable,
    pub except: &'a Matcher,
    pub redis: Option<&'a Redis>,
    pub response: &'a Response,
}

/// What the policies so far have taken.
#[derive(Default)]
pub struct Earlier {
    pub rules: Vec<Rule>,
    policy_ids: BTreeSet<String>,
    rule_names: BTreeSet<String>,
}

impl PolicySection {
    /// Adds the policy's names and rules to `earlier`.
    pub fn validate(self, top: &Inherited, earlier: &mut Earlier) -> Result<Policy> {
        let Earlier { rules, policy_ids, rule_names } = earlier;
        let policy = PolicyId(policy_ids.len());
        let Text(id) = self.id;
        check_id(&id)?;
        let is_new = policy_ids.replace(id.clone()).is_none();
        ensure(is_new, "id", format_args!("an earlier policy is also called `{id}`"))?;
        let table = top.attributes;
        let matches = Matcher::for_match(self.matches, table).within("match")?;
        let except = Matcher::for_except(self.except, table).within("except")?;

        ensure(!self.rules.is_empty(), "rules", "expected at least one rule")?;
        let mut read: Vec<_> =
            [&matches, &except, top.except].into_iter().flat_map(Matcher::attributes).collect();
        let first = rules.len();
        for (index, section) in self.rules.into_iter().enumerate() {
            let path = format_args!("rules[{index}]");
            let rule = section.validate(policy, &id, table).within(path)?;
            let is_new = rule_names.replace(rule.name.clone()).is_none();
            let name = &rule.name;
            ensure(
                is_new,
                path,
                format_args!(
                    "an earlier rule is also called `{name}`; give an `id` only to the one that \
                     you are adding, since a rule keeps its counts only under its old name"
                ),
            )?;
            AttributeId::add_new(&mut read, &rule.attributes());
            rules.push(rule);
        }
        let read: Vec<_> = read.into_iter().flat_map(|id| table.chain(id)).collect();
        let those_read = |is_wanted: fn(&Attribute) -> bool| {
            let found = table.iter().filter(|(id, it)| is_wanted(it) && read.contains(id));
            found.map(|(id, _)| id).collect()
        };

        Ok(Policy {
            has_own_on_error: self.on_error.is_some(),
            has_own_response: self.response.is_some(),
            id,
            matches,
            except,
            enforcement: if self.shadow { Enforcement::Shadow } else { Enforcement::Enforced },
            // Without Redis, the memory store decides everything.
            on_error: top.redis.map_or(OnError::Local, |it| self.on_error.unwrap_or(it.on_error)),
            response: self
                .response
                .unwrap_or_default()
                .validate(top.response)
                .within("response")?,
            rules: first..rules.len(),
            lookups: those_read(|it| matches!(it.origin, Origin::Redis(_))),
            body_attributes: those_read(Attribute::reads_request_body),
        })
    }
}
