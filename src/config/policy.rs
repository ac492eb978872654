//! A set of rules, and the requests that it applies to.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::attribute::AttributeId;
use super::document::Config;
use super::error::{Result, Within, ensure};
use super::matcher::{Matcher, MatcherSection};
use super::redis::OnError;
use super::response::{Response, ResponseSection};
use super::rule::{RuleId, RuleSection, check_id};
use super::shapes::Text;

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
    pub(super) rules: Vec<RuleSection>,
}

#[derive(Debug)]
pub struct Policy {
    pub id: String,
    pub matches: Matcher,
    pub except: Matcher,
    pub shadow: bool,
    pub on_error: OnError,
    pub response: Response,
    pub rules: Range<RuleId>,
    /// The values from Redis that the policy and the top-level `except` read.
    pub lookups: Vec<AttributeId>,
}

impl PolicySection {
    /// Adds the policy and its rules to `config`.
    pub fn add_to(self, config: &mut Config, response: &Response) -> Result<()> {
        let Text(id) = self.id;
        check_id(&id)?;
        let is_new = config.policies.iter().all(|earlier| earlier.id != id);
        ensure(is_new, "id", format_args!("an earlier policy is also called `{id}`"))?;
        let table = &config.attributes;
        let matches = Matcher::for_match(self.matches, table).within("match")?;
        let except = Matcher::for_except(self.except, table).within("except")?;

        ensure(!self.rules.is_empty(), "rules", "expected at least one rule")?;
        let mut lookups: Vec<_> =
            [&matches, &except, &config.except].into_iter().flat_map(Matcher::attributes).collect();
        let first = config.rules.len();
        for (index, section) in self.rules.into_iter().enumerate() {
            let path = format_args!("rules[{index}]");
            let rule = section.validate(config.policies.len(), &id, table).within(path)?;
            let is_new = config.rules.iter().all(|earlier| earlier.name != rule.name);
            let name = &rule.name;
            ensure(
                is_new,
                path,
                format_args!("an earlier rule is also called `{name}`; give each an `id`"),
            )?;
            lookups.extend(rule.attributes());
            config.rules.push(rule);
        }
        lookups.retain(|attribute| table.redis_value(*attribute).is_some());
        lookups.sort_unstable();
        lookups.dedup();

        config.policies.push(Policy {
            id,
            matches,
            except,
            shadow: self.shadow,
            // Without Redis, the memory store decides everything.
            on_error: (config.redis.as_ref())
                .map_or(OnError::Local, |redis| self.on_error.unwrap_or(redis.on_error)),
            response: self.response.unwrap_or_default().validate(response).within("response")?,
            rules: first..config.rules.len(),
            lookups,
        });
        Ok(())
    }
}
