//! The keys that a scan has passed over.

use crate::cli::output::count;
use crate::policy::CounterKey;

#[derive(Default)]
pub struct LeftOut {
    pub foreign: usize,
    /// Those of the foreign keys that hold a secret in clear, or are of an earlier algorithm.
    pub outdated: usize,
    pub moving: usize,
    damaged: usize,
    first_damaged: Option<CounterKey>,
}

impl LeftOut {
    pub fn add_damaged(&mut self, key: CounterKey) {
        self.damaged += 1;
        self.first_damaged.get_or_insert(key);
    }

    pub fn notes(self) -> Vec<String> {
        let keys = |number| count(number, "key", "keys");
        let foreign = format!("left out {} that no rule of this policy writes", keys(self.foreign));
        let moving = format!("left out {} in slots that are moving", keys(self.moving));
        let damaged = self.first_damaged.map(|first| {
            let (keys, first) = (keys(self.damaged), first.as_str());
            format!("found no counter in {keys}, such as {first:?}; `slidegate reset` deletes one")
        });
        let outdated = format!(
            "`slidegate migrate` moves {} with a secret in clear or an earlier algorithm",
            keys(self.outdated)
        );
        let notes = [
            (self.foreign > 0).then_some(foreign),
            (self.outdated > 0).then_some(outdated),
            (self.moving > 0).then_some(moving),
            damaged,
        ];
        notes.into_iter().flatten().collect()
    }
}
