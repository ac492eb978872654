//! Sorted keys, each with the entries that list it.

use super::texts::{Texts, span};
use crate::config::ids::EntryId;
use crate::order::sort_by;

#[derive(Debug, Default)]
pub struct TableBuilder {
    keys: Texts,
    entries: Vec<EntryId>,
}

impl TableBuilder {
    /// Entries must come in order.
    pub fn add(&mut self, key: &[u8], entry: EntryId) {
        self.keys.push(key);
        self.entries.push(entry);
    }

    /// The keys that were added for an entry.
    pub fn keys_of(&self, entry: EntryId) -> impl Iterator<Item = &[u8]> {
        let start = self.entries.partition_point(|it| *it < entry);
        let end = self.entries.partition_point(|it| *it <= entry);
        (start..end).map(|index| self.keys.get(index))
    }

    pub fn build(self) -> Table {
        let mut order: Vec<usize> = (0..self.keys.len()).collect();
        sort_by(&mut order, |one, other| self.keys.get(*one).cmp(self.keys.get(*other)));
        let (mut table, mut previous) = (Table::default(), None);
        for index in order {
            let key = self.keys.get(index);
            if previous.replace(key) == Some(key) {
                table.ends.pop();
            } else {
                table.keys.push(key);
            }
            table.entries.extend(self.entries.get(index));
            table.ends.push(table.entries.len() as u32);
        }
        table.keys.shrink_to_fit();
        table.entries.shrink_to_fit();
        table.ends.shrink_to_fit();
        table
    }
}

/// A row costs the bytes of its key, and twelve more.
#[derive(Debug, Default, PartialEq)]
pub struct Table {
    /// One for each row.
    pub keys: Texts,
    entries: Vec<EntryId>,
    /// Where the entries of each row end.
    ends: Vec<u32>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The last row whose key is `key`, or comes before it.
    pub fn floor(&self, key: &[u8]) -> Option<usize> {
        self.keys.partition_point(0..self.keys.len(), |it| it <= key).checked_sub(1)
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.floor(key).filter(|row| self.keys.get(*row) == key)
    }

    /// In order.
    #[inline(always)]
    pub fn entries(&self, row: usize) -> &[EntryId] {
        self.entries.get(span(&self.ends, row)).unwrap_or_default()
    }
}
