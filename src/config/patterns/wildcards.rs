//! Finds the patterns with `*` or `{name}` that fit a value.
//!
//! A pattern has a head before its first `*`, a tail after its last, and maybe inner pieces between
//! them. Its key is the head, then the tail backwards, so that `/v1/{id}/*.gz` becomes `/v1/*p/*tzg.`.
//! Sorted keys are a trie, in which a node is the range of keys that start alike. A lookup walks down
//! it along the value's start and then along its end, and leaves the inner pieces to the [`Scanner`].

use std::ops::Range;

use super::scanner::{Scanner, ScannerBuilder};
use super::subject::Subject;
use super::table::{Table, TableBuilder};
use super::template::{Template, Token};
use super::texts::Texts;
use crate::config::ids::EntryId;

/// In a key, one of the marks below follows it. No pattern has it as a letter.
const ESCAPE: u8 = b'*';
/// Any one segment.
const PARAMETER: u8 = b'p';
/// The head ends, and the tail starts.
const TAIL: u8 = b't';
/// The tail ends, and the rest of the key is the inner pieces, each with a `*` after it.
const INNER: u8 = b'i';
/// The same, but the rest is a whole template. The scanner knows nothing of segments, so this has the
/// last word.
const TEMPLATE: u8 = b'w';

#[derive(Debug, Default)]
pub struct WildcardsBuilder(TableBuilder);

impl WildcardsBuilder {
    /// Unless it `is_path`, braces are plain text.
    pub fn add(&mut self, pattern: &[u8], is_path: bool, entry: EntryId) {
        let template = if is_path { Template::new(pattern) } else { Template::plain(pattern) };
        let Some((head, rest)) = template.pieces.split_first() else { return };
        let mut key = Vec::new();
        for token in head {
            match token {
                Token::Text(text) => key.extend_from_slice(text),
                Token::Parameter(_) => key.extend_from_slice(&[ESCAPE, PARAMETER]),
            }
        }
        if let Some((tail, inner)) = rest.split_last() {
            key.extend_from_slice(&[ESCAPE, TAIL]);
            for token in tail.iter().rev() {
                match token {
                    Token::Text(text) => text.iter().rev().for_each(|byte| key.push(*byte)),
                    Token::Parameter(_) => key.extend_from_slice(&[ESCAPE, PARAMETER]),
                }
            }
            let texts = texts_of(inner);
            if !texts.is_empty() && template.parameters().next().is_some() {
                key.extend_from_slice(&[ESCAPE, TEMPLATE]);
                key.extend_from_slice(pattern);
            } else if !texts.is_empty() {
                key.extend_from_slice(&[ESCAPE, INNER]);
                key.extend_from_slice(&texts);
            }
        }
        self.0.add(&key, entry);
    }

    pub fn build(self) -> Wildcards {
        let (table, mut scanner) = (self.0.build(), ScannerBuilder::default());
        for row in 0..table.keys.len() {
            let key = table.keys.get(row);
            let head_length = key.iter().take_while(|byte| **byte != ESCAPE).count();
            let mut rest = key;
            while let [_, after @ ..] = rest {
                rest = match rest {
                    [ESCAPE, INNER, pieces @ ..] => {
                        scanner.add(row, head_length, pieces);
                        break;
                    }
                    [ESCAPE, TEMPLATE, pattern @ ..] => {
                        if let [_, inner @ .., _] = Template::new(pattern).pieces.as_slice() {
                            scanner.add(row, head_length, &texts_of(inner));
                        }
                        break;
                    }
                    _ => after,
                };
            }
        }
        Wildcards { table, scanner: scanner.build() }
    }
}

/// Those that are not empty, each with a `*` after it.
fn texts_of(pieces: &[Vec<Token>]) -> Vec<u8> {
    let mut texts = Vec::new();
    for token in pieces.iter().flatten() {
        if let Token::Text(text) = token
            && !text.is_empty()
        {
            texts.extend_from_slice(text);
            texts.push(b'*');
        }
    }
    texts
}

#[derive(Debug)]
pub struct Wildcards {
    pub table: Table,
    scanner: Scanner,
}

impl Wildcards {
    /// The rows of the patterns that fit.
    pub fn find(&self, subject: &Subject) -> Vec<usize> {
        let keys = &self.table.keys;
        if self.table.is_empty() {
            return Vec::new();
        }
        let mut walk =
            Walk { keys, scanner: &self.scanner, subject, scan: None, found: Vec::new() };
        walk.descend(Node {
            rows: 0..keys.len(),
            depth: 0,
            rest: subject.text(),
            head_length: None,
        });
        walk.found
    }
}

/// A node of the trie that a value has reached.
struct Node<'a> {
    rows: Range<usize>,
    /// How many bytes of their keys lead here.
    depth: usize,
    /// The part of the value that those have left over.
    rest: &'a [u8],
    /// In the tail, the length of the value's start that the head took.
    head_length: Option<usize>,
}

impl<'a> Node<'a> {
    /// The value's next byte in the node's direction, and what is left after that.
    #[inline(always)]
    fn split(&self) -> Option<(u8, &'a [u8])> {
        match (self.rest, self.head_length) {
            ([byte, rest @ ..], None) | ([rest @ .., byte], Some(_)) => Some((*byte, rest)),
            ([], _) => None,
        }
    }

    /// Takes the text that its `first` and `last` keys, and so all of them, have next. False if the value
    /// does not have it.
    fn take_shared_text(&mut self, first: &[u8], last: &[u8]) -> bool {
        while let (Some(&byte), Some(&other)) = (first.get(self.depth), last.get(self.depth))
            && byte == other
            && byte != ESCAPE
        {
            match self.split() {
                Some((next, rest)) if next == byte => self.rest = rest,
                _ => return false,
            }
            self.depth += 1;
        }
        true
    }

    /// False if the segment is empty.
    fn take_segment(&mut self) -> bool {
        let length = self.rest.len();
        while let Some((byte, rest)) = self.split()
            && byte != b'/'
        {
            self.rest = rest;
        }
        self.rest.len() < length
    }
}

/// One value's way through the trie.
struct Walk<'a> {
    keys: &'a Texts,
    scanner: &'a Scanner,
    subject: &'a Subject,
    /// Made only if some pattern's two ends leave the answer open.
    scan: Option<Vec<(usize, usize)>>,
    found: Vec<usize>,
}

impl<'a> Walk<'a> {
    /// It calls itself only where the value can go two ways. Each such fork needs a further and longer
    /// key, so the largest document allows a depth of some hundreds.
    fn descend(&mut self, mut node: Node<'a>) {
        loop {
            let (first, last) = (self.keys.get(node.rows.start), self.keys.get(node.rows.end - 1));
            if !node.take_shared_text(first, last) {
                return;
            }
            if first.len() == node.depth && (node.head_length.is_some() || node.rest.is_empty()) {
                self.found.push(node.rows.start);
            }
            if last.len() == node.depth {
                return;
            }
            let mut next = None;
            if let Some((byte, rest)) = node.split()
                && byte != ESCAPE
                && let Some(rows) = self.narrow(&node.rows, node.depth, byte)
            {
                next = Some(Node { rows, depth: node.depth + 1, rest, ..node });
            }
            let mut marked = self.narrow(&node.rows, node.depth, ESCAPE).unwrap_or_default();
            while marked.start < marked.end
                && let Some(&mark) = self.keys.get(marked.start).get(node.depth + 1)
                && let Some(rows) = self.narrow(&marked, node.depth + 1, mark)
            {
                marked.start = rows.end;
                if let Some(child) = self.enter(mark, Node { rows, depth: node.depth + 2, ..node })
                    && let Some(other) = next.replace(child)
                {
                    self.descend(other);
                }
            }
            let Some(child) = next else { return };
            node = child;
        }
    }

    /// Those of the `rows` whose keys have this byte at `depth`.
    fn narrow(&self, rows: &Range<usize>, depth: usize, byte: u8) -> Option<Range<usize>> {
        let is_before = |key: &[u8]| key.get(depth).is_none_or(|other| *other < byte);
        let start = self.keys.partition_point(rows.start..rows.end, is_before);
        let has_it = |key: &[u8]| key.get(depth).is_some_and(|other| *other == byte);
        let end = self.keys.partition_point(start..rows.end, has_it);
        if start < end { Some(start..end) } else { None }
    }

    /// Does what a mark says. Nothing if the way ends there.
    fn enter(&mut self, mark: u8, mut node: Node<'a>) -> Option<Node<'a>> {
        match mark {
            TAIL => node.head_length = Some(self.subject.text().len() - node.rest.len()),
            PARAMETER if node.take_segment() => {}
            PARAMETER => return None,
            _ => {
                self.add_scanned(mark, &node);
                return None;
            }
        }
        Some(node)
    }

    /// Of patterns whose head and tail fit, adds those whose inner pieces lie between the two.
    fn add_scanned(&mut self, mark: u8, node: &Node) {
        let scan = self.scan.get_or_insert_with(|| self.scanner.scan(self.subject.text()));
        let tail_start = node.head_length.unwrap_or(0) + node.rest.len();
        let first = scan.partition_point(|(row, _)| *row < node.rows.start);
        for &(row, end) in scan.iter().skip(first).take_while(|(row, _)| *row < node.rows.end) {
            let template = || self.keys.get(row).get(node.depth..).map(Template::new);
            let fits = |template: Template| template.fit(self.subject, "").is_some();
            if end <= tail_start && (mark == INNER || template().is_some_and(fits)) {
                self.found.push(row);
            }
        }
    }
}
