//! Which rule of the policy takes over the counters that are stored under each name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::cli::change::meaning;
use crate::cli::load::PolicyFile;
use crate::config::{AttributeId, Config, Rule, RuleId, Secrecy};

/// `--rule OLD=NEW`. Without `to`, the old rule's keys stay where they are.
#[derive(Clone)]
pub struct Pair {
    from: String,
    to: Option<String>,
}

impl Pair {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (from, to) = (text.split_once('=').filter(|(from, _)| !from.is_empty()))
            .ok_or("expected OLD=NEW, such as api.user=api.month")?;
        Ok(Self { from: from.into(), to: (!to.is_empty()).then(|| to.into()) })
    }
}

#[derive(Serialize)]
pub struct Renamed {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Copy)]
pub struct Heir<'a> {
    pub id: RuleId,
    pub rule: &'a Rule,
    /// Set if only the keys can show that the old rule had the same segment.
    pub is_unproven: bool,
    /// Set if the same client's tag is another one now, where the tag is a digest as a whole.
    pub loses_long_tags: bool,
}

pub struct Plan<'a> {
    /// By the prefix and the rule's name in a key.
    heirs: BTreeMap<(&'a str, &'a str), Heir<'a>>,
    /// The same, for the rules that `--rule OLD=` leaves.
    excluded: Vec<(&'a str, &'a str)>,
    prefixes: [&'a str; 2],
    pub renamed: Vec<Renamed>,
}

impl<'a> Plan<'a> {
    pub fn new(
        new: &'a PolicyFile,
        old: Option<&'a PolicyFile>,
        pairs: &'a [Pair],
    ) -> Result<Self> {
        let prefixes = [old.unwrap_or(new), new].map(|file| file.config.key_prefix());
        let [old_prefix, prefix] = prefixes;
        let mut successors = BTreeMap::new();
        for Pair { from, to } in pairs {
            let find = |name| {
                new.config.rule_named(name).with_context(|| {
                    format!("--rule: the policy has no rule {name:?}; `slidegate check` lists them")
                })
            };
            let successor = to.as_deref().map(find).transpose()?;
            let is_in_use = old_prefix == prefix && new.config.rule_named(from).is_some();
            ensure!(
                !is_in_use || to.as_ref().is_none_or(|to| to == from),
                "--rule: the policy still has a rule {from:?}, whose own counters these are"
            );
            let is_new = successors.insert(from.as_str(), successor).is_none();
            ensure!(is_new, "--rule: {from:?} is given twice");
        }
        if let Some(old) = old {
            Change { old, new }.add_successors(&mut successors)?;
        }

        let heir = |(id, rule)| Heir { id, rule, is_unproven: false, loses_long_tags: false };
        let own = new.config.rules().map(|it| ((prefix, it.1.name.as_str()), heir(it)));
        let mut plan =
            Self { heirs: own.collect(), excluded: Vec::new(), prefixes, renamed: Vec::new() };
        for (from, successor) in successors {
            let Some((id, rule)) = successor else {
                plan.heirs.remove(&(old_prefix, from));
                plan.excluded.push((old_prefix, from));
                continue;
            };
            let loses_long_tags = match old {
                Some(old) => Change { old, new }.check(from, rule)?,
                None => check_name(from, rule, &new.config).map(|()| false)?,
            };
            let heir = Heir { id, rule, is_unproven: old.is_none(), loses_long_tags };
            plan.heirs.insert((old_prefix, from), heir);
            if from != rule.name {
                plan.renamed.push(Renamed { from: from.into(), to: rule.name.clone() });
            }
        }
        Ok(plan)
    }

    pub fn heir(&self, prefix: &str, rule: &str) -> Option<Heir<'a>> {
        self.heirs.get(&(prefix, rule)).copied()
    }

    pub fn is_excluded(&self, prefix: &str, rule: &str) -> bool {
        self.excluded.contains(&(prefix, rule))
    }

    /// Keys under any other prefix are somebody else's.
    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.prefixes.contains(&prefix)
    }

    pub fn is_unproven(&self) -> bool {
        self.heirs.values().any(|heir| heir.is_unproven)
    }
}

/// Without the old policy, a name still tells the segment of a rule that had no `id`.
fn check_name(from: &str, rule: &Rule, config: &Config) -> Result<()> {
    let stated = match from.rsplit('.').next().unwrap_or_default() {
        "all" => Vec::new(),
        names => names.split('+').collect(),
    };
    let is_segment = stated.iter().all(|name| config.attributes.find(name).is_ok());
    ensure!(
        !is_segment || from == rule.name || stated == config.segment_names(rule),
        "--rule: by its name, {from:?} has another segment than {}, so its clients are others; \
         if they are the same, give the old policy with --from",
        rule.name
    );
    Ok(())
}

/// By an old rule's name. Nothing for one whose keys are to stay.
type Successors<'a> = BTreeMap<&'a str, Option<(RuleId, &'a Rule)>>;

struct Change<'a> {
    old: &'a PolicyFile,
    new: &'a PolicyFile,
}

impl<'a> Change<'a> {
    /// A rule succeeds the one of its name. Of those that are left, a new one succeeds an old one if
    /// neither fits any other: first among those with the same window too, and then among all.
    fn add_successors(&self, successors: &mut Successors<'a>) -> Result<()> {
        let (old, new) = (&self.old.config, &self.new.config);
        let no_redis =
            "--from: that policy has no `redis` section, so its counters were inside Envoy";
        ensure!(old.redis.is_some(), no_redis);
        if let Some(name) = successors.keys().find(|name| old.rule_named(name).is_none()) {
            bail!(
                "--rule: the policy of --from has no rule {name:?}; `slidegate check` lists them"
            );
        }
        let (mut gone, by_name) =
            (Vec::new(), BTreeMap::from_iter(new.rules().map(|it| (&it.1.name, it))));
        for (_, rule) in old.rules() {
            match by_name.get(&rule.name) {
                _ if successors.contains_key(rule.name.as_str()) => {}
                Some(same) => _ = successors.insert(&rule.name, Some(*same)),
                None => gone.push(rule),
            }
        }
        let mut added: Vec<_> = new.rules().collect();
        added.retain(|(id, _)| successors.values().flatten().all(|(taken, _)| taken != id));

        let fits = |old: &Rule, new: &Rule| self.has_same_segment(old, new) && old.counts_like(new);
        for by_window in [true, false] {
            let fits = |old: &Rule, new: &Rule| {
                (!by_window || old.shape.period() == new.shape.period()) && fits(old, new)
            };
            for old in gone.clone() {
                let candidates = Vec::from_iter(added.iter().filter(|it| fits(old, it.1)).copied());
                if let [(id, new)] = *candidates.as_slice()
                    && gone.iter().filter(|other| fits(other, new)).count() == 1
                {
                    successors.insert(&old.name, Some((id, new)));
                    gone.retain(|other| other.name != old.name);
                    added.retain(|(other, _)| *other != id);
                }
            }
        }
        let choices = |old: &&Rule| {
            let candidates = added.iter().filter(|it| fits(old, it.1));
            let flags =
                Vec::from_iter(candidates.map(|it| format!("--rule {}={}", old.name, it.1.name)));
            (!flags.is_empty()).then(|| {
                format!("\n  {}, or --rule {}= to leave its counters", flags.join(", "), old.name)
            })
        };
        let open: String = gone.iter().filter_map(choices).collect();
        ensure!(open.is_empty(), "more than one pairing of the rules fits; choose for each:{open}");
        Ok(())
    }

    /// Fails if the old rule's counters cannot become this rule's. Returns [`Heir::loses_long_tags`].
    fn check(&self, from: &str, new: &Rule) -> Result<bool> {
        let (_, old) = self.old.config.rule_named(from).context("a successor has an old rule")?;
        let (before, after) = (&self.old.config, &self.new.config);
        let ids = || old.segment.iter().zip(&new.segment);
        let is_revealed = |(old, new): &(&AttributeId, &AttributeId)| {
            before.attributes.is_secret(**old) && !after.attributes.is_secret(**new)
        };
        let obstacle = if !self.has_same_segment(old, new) {
            let (old, new) =
                (before.segment_names(old).join(", "), after.segment_names(new).join(", "));
            format!("the segment was [{old}] and is [{new}], so the clients are others")
        } else if old.is_in_flight() != new.is_in_flight() {
            "only one of them counts requests in flight".to_owned()
        } else if old.measure != new.measure {
            "only one of them counts money".to_owned()
        } else if let Some((_, id)) = ids().find(is_revealed) {
            let name = after.attributes.name(*id);
            format!("`{name}` is no longer a secret, and the old keys have only its digest")
        } else {
            let is_declared =
                |config: &Config, id| config.attributes.secrecy(id) == Secrecy::Declared;
            return Ok(
                ids().any(|(old, new)| is_declared(before, *old) != is_declared(after, *new))
            );
        };
        bail!(
            "the counters of {from} cannot move to {}: {obstacle}; --rule {from}= leaves them, and \
             moves the others",
            new.name
        )
    }

    /// An attribute stays the same if it keeps its name or its meaning, as for `check --against`.
    fn has_same_segment(&self, old: &Rule, new: &Rule) -> bool {
        let is_same = |(old, new): (&AttributeId, &AttributeId)| {
            self.old.config.attributes.name(*old) == self.new.config.attributes.name(*new)
                || meaning(self.old, *old).is_kept_by(&meaning(self.new, *new))
        };
        old.segment.len() == new.segment.len() && old.segment.iter().zip(&new.segment).all(is_same)
    }
}
