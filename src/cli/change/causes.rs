//! Why the same client has another key in one rule.

use super::pairing::{Pair, Version};
use crate::config::{AttributeId, OnMissing, Origin, Trust};

#[derive(Clone)]
pub struct Cause {
    pub text: String,
    /// The edit to the new policy that removes this cause, if one can be written.
    pub undo: Option<String>,
    pub can_migrate: bool,
    pub loses_bans: bool,
}

impl Cause {
    pub fn new(text: impl Into<String>, undo: impl Into<String>) -> Self {
        Self { text: text.into(), undo: Some(undo.into()), can_migrate: false, loses_bans: true }
    }

    pub fn migratable(self, can_migrate: bool) -> Self {
        Self { can_migrate, ..self }
    }
}

pub fn of_rule(pair: &Pair) -> Vec<Cause> {
    let mut causes =
        Vec::from_iter([name(pair), algorithm(pair), measure(pair)].into_iter().flatten());
    match segment(pair) {
        Some(cause) => causes.push(cause),
        None => {
            causes.extend(attributes(pair));
            causes
                .extend([on_missing(pair), network_size(pair), trust(pair)].into_iter().flatten());
        }
    }
    causes
}

impl Version<'_> {
    fn id(&self) -> &str {
        self.rule.name.get(self.policy_id.len() + 1..).unwrap_or_default()
    }

    fn segment_names(&self) -> Vec<&str> {
        self.config.segment_names(self.rule)
    }

    /// Whether its segment has `ip`, or a value that is looked up by `ip`.
    fn depends_on_ip(&self) -> bool {
        let mut read = self.rule.segment.iter().flat_map(|id| self.config.attributes.chain(*id));
        read.any(|id| id == AttributeId::IP)
    }

    /// What stands in a key for a value that the request lacks, if it can lack one.
    fn stand_in(&self) -> Option<OnMissing> {
        let mut attributes =
            self.rule.segment.iter().filter_map(|id| self.config.attributes.get(*id));
        let can_lack = attributes.any(|it| {
            !matches!(it.origin, Origin::Ip | Origin::Method | Origin::Host | Origin::Path)
        });
        let on_missing = self.rule.on_missing;
        (can_lack && matches!(on_missing, OnMissing::Ip | OnMissing::Shared)).then_some(on_missing)
    }
}

fn name(Pair { old, new }: &Pair) -> Option<Cause> {
    let (old_name, new_name) = (&old.rule.name, &new.rule.name);
    if old_name == new_name {
        return None;
    }
    let is_taken = new.config.rule_named(old_name).is_some();
    let own_edit = match old.id() {
        id if id == new.id() => Some(None),
        // Only the default id of a rule with several attributes has a `+`, and none can be written.
        id if !id.contains('+') => Some(Some(format!("give {new_name} `id: {id}`"))),
        id if id == new.segment_names().join("+") => {
            Some(Some(format!("take the `id` off {new_name}")))
        }
        _ => None,
    };
    let other_edits = [
        (old.policy_id != new.policy_id)
            .then(|| format!("have it in a policy with `id: {}`", old.policy_id)),
        is_taken.then(|| format!("give the rule that is now {old_name} another `id`")),
    ];
    let undo = own_edit
        .map(|own| Vec::from_iter([own].into_iter().chain(other_edits).flatten()).join(", and "));
    let text = format!("{new_name} takes its place, and a rule's name is in its keys");
    // Nothing tells the old rule's counters from those of the one that has its name now.
    Some(Cause { text, undo, can_migrate: !is_taken, loses_bans: true })
}

fn algorithm(Pair { old, new }: &Pair) -> Option<Cause> {
    let (before, after) = (old.algorithm, new.algorithm);
    (before != after).then(|| Cause {
        loses_bans: false,
        can_migrate: old.rule.counts_like(new.rule),
        ..Cause::new(
            format!("the algorithm was {before} and is {after}"),
            format!("stay with {before}"),
        )
    })
}

fn measure(Pair { old, new }: &Pair) -> Option<Cause> {
    let text = "only one of the two counts money";
    (old.rule.measure != new.rule.measure).then(|| Cause {
        loses_bans: false,
        undo: None,
        ..Cause::new(text, "")
    })
}

/// An attribute that keeps its name or its meaning is the same one.
fn segment(pair @ Pair { old, new }: &Pair) -> Option<Cause> {
    let (before, after) = (old.segment_names(), new.segment_names());
    let is_same = |index| before.get(index) == after.get(index) || keeps_meaning(pair, index);
    if before.len() == after.len() && (0..before.len()).all(is_same) {
        return None;
    }
    let (before, after) = (before.join(", "), after.join(", "));
    let text = format!("the segment was [{before}] and is [{after}]");
    Some(Cause { undo: None, ..Cause::new(text, "") })
}

fn keeps_meaning(Pair { old, new }: &Pair, index: usize) -> bool {
    old.segment.get(index).zip(new.segment.get(index)).is_some_and(|(old, new)| old.is_kept_by(new))
}

fn attributes(pair @ Pair { old, new }: &Pair) -> Vec<Cause> {
    let mut causes = Vec::new();
    for (index, (before, after)) in old.rule.segment.iter().zip(&new.rule.segment).enumerate() {
        let name = new.config.attributes.name(*after);
        if !keeps_meaning(pair, index) {
            let text = format!("`{name}` is read in another way, so a client's value can differ");
            causes.push(Cause::new(text, format!("read `{name}` as before")));
        }
        match (old.config.attributes.is_secret(*before), new.config.attributes.is_secret(*after)) {
            (false, true) => {
                let text = format!("`{name}` has become a secret, so keys have its digest");
                causes.push(Cause::new(text, format!("leave `{name}` in clear")).migratable(true));
            }
            (true, false) => {
                let text =
                    format!("`{name}` is no longer a secret, and the old keys have its digest");
                causes.push(Cause::new(text, format!("leave `{name}` a secret")));
            }
            _ => {}
        }
    }
    causes
}

fn on_missing(Pair { old, new }: &Pair) -> Option<Cause> {
    let text = "on_missing has changed, so requests that lack a value get other counters";
    (old.stand_in()? != new.stand_in()?).then(|| Cause::new(text, "leave on_missing as it was"))
}

fn network_size(Pair { old, new }: &Pair) -> Option<Cause> {
    let (before, after) = (&old.config.client_ip, &new.config.client_ip);
    let field =
        match (before.ipv4_prefix == after.ipv4_prefix, before.ipv6_prefix == after.ipv6_prefix) {
            (true, true) => return None,
            (false, true) => "client_ip.ipv4_prefix",
            (true, false) => "client_ip.ipv6_prefix",
            (false, false) => "client_ip.ipv4_prefix and ipv6_prefix",
        };
    let whose = if old.rule.segment.contains(&AttributeId::IP) {
        "a client"
    } else if [old, new].iter().all(|it| it.stand_in() == Some(OnMissing::Ip)) {
        "a request that lacks a value"
    } else {
        return None;
    };
    let text = format!("by {field}, {whose} is counted in a network of another size");
    Some(Cause::new(text, format!("leave {field} as before")))
}

/// A list of proxies that is only edited follows the network, whose clients stay who they were.
fn trust(Pair { old, new }: &Pair) -> Option<Cause> {
    let (before, after) = (&old.config.client_ip, &new.config.client_ip);
    let is_same = match (&before.trust, &after.trust) {
        (Trust::Nobody, Trust::Nobody) => true,
        (Trust::Proxies(_), Trust::Proxies(_)) => before.header == after.header,
        (Trust::Hops(old_hops), Trust::Hops(new_hops)) => {
            (old_hops, &before.header, before.envoy_appends)
                == (new_hops, &after.header, after.envoy_appends)
        }
        _ => false,
    };
    let text = "client_ip finds the address in another way, so a client's `ip` can differ";
    (!is_same && old.depends_on_ip()).then(|| Cause::new(text, "leave client_ip as it was"))
}
