//! A table of keys that can contain each other, as networks and prefixes do.
//!
//! Two such keys are either apart, or one is inside the other and sorts after it. So those that contain a
//! value are among the last key that does not come after it, and the keys around that one.

use super::table::Table;

/// Whether the first key contains the second.
pub type Contains = fn(&[u8], &[u8]) -> bool;

#[derive(Debug, PartialEq)]
pub struct Nested {
    pub table: Table,
    /// For each row, that of the smallest key around it, or else its own.
    parents: Vec<u32>,
}

impl Nested {
    pub fn new(table: Table, contains: Contains) -> Self {
        let mut this = Self { parents: Vec::with_capacity(table.keys.len()), table };
        for row in 0..this.table.keys.len() {
            let parent = this.climb(row.checked_sub(1), this.table.keys.get(row), contains);
            this.parents.push(parent.unwrap_or(row) as u32);
        }
        this
    }

    /// The rows whose keys contain `value`, from the smallest.
    pub fn around(&self, value: &[u8], contains: Contains) -> impl Iterator<Item = usize> {
        let smallest = self.climb(self.table.floor(value), value, contains);
        std::iter::successors(smallest, |row| self.parent(*row))
    }

    fn parent(&self, row: usize) -> Option<usize> {
        self.parents.get(row).map(|parent| *parent as usize).filter(|parent| *parent != row)
    }

    fn climb(&self, mut row: Option<usize>, value: &[u8], contains: Contains) -> Option<usize> {
        while !contains(self.table.keys.get(row?), value) {
            row = self.parent(row?);
        }
        row
    }
}
