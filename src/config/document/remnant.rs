//! What is left of a policy that takes no new requests: enough to settle the streams that are open.

use serde_json::{Map, Value};

use crate::config::error::Result;
use crate::config::ids::RuleId;
use crate::config::validated::Config;
use crate::config::validated::rule::Rule;

/// Keeps the items of a list for which `keep` holds, once it has changed them.
fn retain(list: Option<&mut Value>, keep: &mut dyn FnMut(&mut Map<String, Value>) -> bool) {
    if let Some(Value::Array(items)) = list {
        items.retain_mut(|item| item.as_object_mut().is_some_and(&mut *keep));
    }
}

fn remove(fields: &mut Map<String, Value>, names: &[&str]) {
    names.iter().for_each(|name| _ = fields.remove(*name));
}

impl Config {
    /// Only these rules of the document that it was made from, under the ids that they have in the whole.
    /// That can decide no request, since the lists that pick a rule and its amounts are gone. `rules` must
    /// be sorted.
    pub fn remnant(&self, mut tree: Value, rules: Vec<RuleId>) -> Result<Self> {
        let mut whole = self.rules();
        retain(tree.get_mut("policies"), &mut |policy| {
            let mut has_rules = false;
            remove(policy, &["match", "except"]);
            retain(policy.get_mut("rules"), &mut |rule| {
                let Some((id, Rule { measure, .. })) = whole.next() else { return false };
                remove(rule, &["burst", "overage", "prefetch", "renews", "wait", "weight", "zone"]);
                for (name, constant) in [("limit", measure.of(0)), ("cost", measure.of(0))] {
                    rule.get_mut(name).into_iter().for_each(|it| *it = constant.to_string().into());
                }
                rule.get_mut("period")
                    .filter(|it| it.is_object())
                    .into_iter()
                    .for_each(|it| *it = 1.into());
                let is_kept = rules.binary_search(&id).is_ok();
                has_rules |= is_kept;
                is_kept
            });
            has_rules
        });
        tree.as_object_mut().into_iter().for_each(|document| remove(document, &["except"]));
        Ok(Self { rule_ids: Some(rules), ..Self::for_filter(tree)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn each_rule_keeps_its_id_and_what_settles_it() {
        let tree = yaml(
            "attributes: { user: { header: u }, spent: { response_header: s } }
except: { user: root }
prices: { models: { m: { input: 1 } } }
policies:
  - { id: a, match: { user: [x, y] }, shadow: true, rules: [
      { segment: [], limit: { by: user, cases: { x: 0 }, default: unlimited } },
      { segment: [ip], limit: 5, period: { by: user, cases: { x: 1h }, default: 1m }, prefetch: true } ] }
  - { id: b, except: { path: / }, rules: [
      { id: t, segment: [user], algorithm: token_bucket, limit: { by: user, cases: { x: 9 }, default: 1 },
        period: 1s, burst: 50, cost: 20, settle: { from: spent }, refund_on: 5xx },
      { id: p, segment: [user], limit: { by: user, cases: { x: $9 }, default: 0 }, calendar: day, notify: 5% },
      { id: c, segment: [user], limit: unlimited, calendar: month, cost: $1, renews: { from: user } },
      { id: l, segment: [user], algorithm: leaky_bucket, limit: { by: user, cases: { x: 9 }, default: 1 }, period: 1s },
      { id: i, segment: [user], algorithm: in_flight, limit: { by: user, cases: { x: 9 }, default: 1 } } ] }",
        );
        let whole = Config::for_filter(tree.clone()).unwrap();
        let describe = |config: &Config, id| {
            let rule = config.rule(id).unwrap();
            let plan = (rule.measure, rule.is_priced(), rule.notify().to_vec());
            (
                rule.name.clone(),
                rule.reads_status(),
                rule.is_in_flight(),
                config.is_shadow(id),
                plan,
            )
        };
        for (id, _) in whole.rules() {
            let remnant = whole.remnant(tree.clone(), vec![id]).unwrap();
            assert!(remnant.rules().map(|(id, _)| id).eq([id]));
            assert_eq!(describe(&remnant, id), describe(&whole, id));
        }
    }
}
