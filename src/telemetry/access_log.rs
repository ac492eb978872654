//! What an access log can show of a request once it has ended, under `access_log: true`.

use super::outcome::{Outcome, summary};
use crate::config::{Attribute, AttributeId, Config, OnMissing, Origin, RuleId, Source};
use crate::money::{Quantity, trillionths};
use crate::policy::logged_value;
use crate::request::Attributes;
use crate::verdict::Verdict;

/// The `client` of a request whose rules tell no clients apart.
pub const EVERYBODY: &str = "everybody";

/// The attributes that `slidegate replay` needs, and that a log may show.
pub struct Logged {
    /// Those of any segment, and those whose values no client chooses. Another can be a password in
    /// `cases`, whatever it is called.
    in_full: Vec<AttributeId>,
    /// Costs, which are shown if they are numbers.
    as_numbers: Vec<AttributeId>,
}

impl Logged {
    pub fn new(config: &Config) -> Self {
        let rules = || config.rules().map(|(_, rule)| rule);
        let is_vouched = |it: &Source| it.is_verified() || matches!(it, Source::Llm(_));
        let is_shown = |(id, attribute): &(AttributeId, &Attribute)| match &attribute.origin {
            Origin::Request(sources) | Origin::Response(sources) => {
                (sources.iter().all(is_vouched) && config.reads(*id))
                    || rules().any(|rule| rule.identity().any(|it| it == *id))
            }
            origin => matches!(origin, Origin::Redis(_)),
        };
        let in_full: Vec<_> = config.attributes.iter().filter(is_shown).map(|it| it.0).collect();
        let mut as_numbers = Vec::new();
        for rule in rules() {
            let of_settle = rule.settle.iter().flat_map(|it| it.sources());
            AttributeId::add_new(
                &mut as_numbers,
                &Vec::from_iter(rule.cost.sources().chain(of_settle)),
            );
        }
        let is_declared = |id| config.attributes.get(id).is_some_and(|it| !it.sources().is_empty());
        as_numbers.retain(|id| is_declared(*id) && !in_full.contains(id));
        Self { in_full, as_numbers }
    }
}

/// A request's values, each as `name=value` in the form that keys have.
#[derive(Default)]
pub struct Values {
    client: Vec<String>,
    others: Vec<String>,
}

impl Values {
    /// Takes in the segments of these rules, and whatever else is known by now.
    pub fn add(
        &mut self,
        rules: &mut dyn Iterator<Item = RuleId>,
        logged: &Logged,
        attributes: &Attributes,
    ) {
        let add = |pairs: &mut Vec<String>, id, is_wanted: &dyn Fn() -> bool| {
            let _ = attributes.each_reading(&mut || {
                let name = attributes.config.attributes.name(id);
                let pair = is_wanted().then(|| [name, "=", &logged_value(id, attributes)].concat());
                pairs.extend(pair.filter(|pair| !pairs.contains(pair)));
            });
        };
        for rule in rules.filter_map(|id| attributes.config.rule(id)) {
            rule.identity().for_each(|id| add(&mut self.client, id, &|| true));
            let is_anonymous = || rule.identity().any(|id| attributes.subject(id).is_none());
            add(&mut self.client, AttributeId::IP, &|| {
                rule.on_missing == OnMissing::Ip && is_anonymous()
            });
        }
        for id in &logged.in_full {
            add(&mut self.others, *id, &|| attributes.subject(*id).is_some());
        }
        for id in &logged.as_numbers {
            let text = || str::from_utf8(attributes.value(*id)?).ok();
            add(&mut self.others, *id, &|| text().and_then(trillionths).is_some());
        }
    }
}

pub struct LogEntry {
    /// The rule that the annotation names.
    rule: Option<RuleId>,
    client: Option<String>,
    attributes: String,
    used: Option<Quantity>,
    cost: Option<Quantity>,
    /// The outcome is unset while Redis is still deciding.
    shadow: Option<(RuleId, Option<Outcome>)>,
}

impl LogEntry {
    /// Each of the `shadows` is a verdict, or else one of the rules that wait for it.
    pub fn new(
        Values { client, mut others }: Values,
        enforced: Option<&Verdict>,
        shadows: &mut dyn Iterator<Item = Result<&Verdict, RuleId>>,
        cost: Option<Quantity>,
        config: &Config,
    ) -> Self {
        others.retain(|pair| !client.contains(pair));
        let rule = enforced.and_then(summary).map(|(rule, _)| rule);
        let reading = enforced.and_then(|it| it.reading_of(rule?));
        let shadow = shadows
            .filter_map(|it| {
                it.map_or_else(
                    |rule| Some((rule, None)),
                    |it| summary(it).map(|(rule, outcome)| (rule, Some(outcome))),
                )
            })
            .max_by_key(|(_, outcome)| severity(*outcome));
        let client = if client.is_empty() { EVERYBODY.to_owned() } else { client.join(" ") };
        Self {
            rule,
            client: (rule.is_some() || shadow.is_some()).then_some(client),
            attributes: others.join(" "),
            used: reading.map(|(check, it)| config.measure(check.rule).of(it.own_usage())),
            cost,
            shadow,
        }
    }

    /// Of several limiters in a chain, the one whose rule the annotation names has the say.
    pub fn write(
        &self,
        config: &Config,
        get: impl Fn(&str) -> Option<Vec<u8>>,
        set: impl Fn(&str, &str),
    ) {
        let named = get("slidegate.rule");
        if named.as_deref() == self.rule.map(|rule| config.rule_name(rule).as_bytes()) {
            let [used, cost] = [self.used, self.cost].map(|it| it.map(Quantity::number));
            let fields = [
                ("slidegate.client", self.client.as_deref()),
                ("slidegate.attributes", Some(&*self.attributes).filter(|it| !it.is_empty())),
                ("slidegate.used", used.as_deref()),
                ("slidegate.cost", cost.as_deref()),
            ];
            fields.into_iter().for_each(|(name, it)| it.into_iter().for_each(|it| set(name, it)));
        }
        let Some((rule, outcome)) = self.shadow else { return };
        if severity(outcome) > 1 || get("slidegate.shadow_verdict").is_none() {
            set("slidegate.shadow_verdict", outcome.map_or("pending", Outcome::label));
            set("slidegate.shadow_rule", config.rule_name(rule));
        }
    }
}

/// Of several shadow policies, the log names one that would have turned the request away.
fn severity(outcome: Option<Outcome>) -> u8 {
    match outcome {
        Some(Outcome::Allowed | Outcome::LocalAllowed | Outcome::ErrorAllowed) => 0,
        None => 1,
        Some(_) => 2,
    }
}
