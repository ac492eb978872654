//! All that a document lists for one attribute.

use std::cell::{OnceCell, RefCell};

use ipnet::IpNet;

use super::networks::{Networks, NetworksBuilder};
use super::subject::{Hits, Subject};
use super::table::{Table, TableBuilder};
use super::wildcards::{Wildcards, WildcardsBuilder};
use crate::config::ids::EntryId;
use crate::invariant::Required;
use crate::order::sort;

/// If more patterns than this fit a value, one search of all their entries beats a search of each.
const MAX_UNMERGED_ROWS: usize = 8;

#[derive(Debug, Default)]
struct Builders {
    exact: TableBuilder,
    wildcards: WildcardsBuilder,
    networks: NetworksBuilder,
}

#[derive(Debug)]
struct Tables {
    exact: Table,
    wildcards: Wildcards,
    networks: Networks,
}

/// Values are added while the document is read, in the order of their entries, and can be looked up
/// after [`Listed::finish`].
#[derive(Debug, Default)]
pub struct Listed {
    /// Whether its exact values are digests.
    has_digests: bool,
    builders: RefCell<Option<Box<Builders>>>,
    tables: OnceCell<Option<Box<Tables>>>,
    written: RefCell<TableBuilder>,
}

impl Listed {
    pub fn new(has_digests: bool) -> Self {
        Self { has_digests, ..Self::default() }
    }

    pub fn add_exact(&self, value: &[u8], entry: EntryId) {
        self.builders.borrow_mut().get_or_insert_default().exact.add(value, entry);
    }

    /// With `*`, or if it `is_path`, with `{name}`.
    pub fn add_pattern(&self, pattern: &[u8], is_path: bool, entry: EntryId) {
        self.builders.borrow_mut().get_or_insert_default().wildcards.add(pattern, is_path, entry);
    }

    pub fn add_network(&self, network: IpNet, entry: EntryId) {
        self.builders.borrow_mut().get_or_insert_default().networks.add(network, entry);
    }

    /// Keeps a value as the policy has it, for warnings.
    pub fn add_written(&self, written: &str, entry: EntryId) {
        self.written.borrow_mut().add(written.as_bytes(), entry);
    }

    pub fn written(&self, entry: EntryId) -> Vec<String> {
        let written = self.written.borrow();
        written.keys_of(entry).map(|text| String::from_utf8_lossy(text).into_owned()).collect()
    }

    pub fn finish(&self) {
        let build = |builders: Box<Builders>| Tables {
            exact: builders.exact.build(),
            wildcards: builders.wildcards.build(),
            networks: builders.networks.build(),
        };
        self.tables.get_or_init(|| self.builders.take().map(build).map(Box::new));
    }

    fn tables(&self) -> Option<&Tables> {
        self.tables.get().required("lookups follow loading")?.as_deref()
    }

    /// The first entry, from this one on, that lists a value or pattern that fits. Of a list, any item
    /// may fit. The subject keeps what was found, so it must be a value of this attribute.
    pub fn seek(&self, subject: &Subject, from: EntryId) -> Option<EntryId> {
        let (tables, mut first) = (self.tables()?, None);
        for item in subject.items() {
            let hits = item.hits.get_or_init(|| self.look_up(tables, item));
            if let Some(row) = hits.exact {
                first = from.earliest_in(tables.exact.entries(row), first);
            }
            for row in &hits.patterns {
                first = from.earliest_in(tables.wildcards.table.entries(*row), first);
            }
            first = from.earliest_in(&hits.merged, first);
        }
        first
    }

    /// The same for the networks that contain this one.
    pub fn seek_network(&self, network: IpNet, from: EntryId) -> Option<EntryId> {
        self.tables()?.networks.seek(network, from)
    }

    fn look_up(&self, tables: &Tables, item: &Subject) -> Hits {
        let exact = match self.has_digests {
            _ if tables.exact.is_empty() => None,
            true => tables.exact.find(item.digest().as_bytes()),
            false => tables.exact.find(item.text()),
        };
        let (mut patterns, mut merged) = (tables.wildcards.find(item), Vec::new());
        if patterns.len() > MAX_UNMERGED_ROWS {
            for row in std::mem::take(&mut patterns) {
                merged.extend_from_slice(tables.wildcards.table.entries(row));
            }
            sort(&mut merged);
        }
        Hits { exact, patterns, merged }
    }
}
