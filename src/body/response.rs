//! The values in a response's body: JSON, JSON lines or server-sent events.

use std::rc::Rc;

use super::events::{Events, LINE_STARTS};
use super::fields::{Fields, Node, Role};
use super::json::{Json, Kind, Listener, Value};
use super::opening::Opening;
use super::usage::{Tally, Usage};
use crate::config::{AttributeId, LlmCount};

enum Framing {
    Unknown(Opening),
    Json,
    Events(Events),
    /// Plain text can be a model's own, so nothing in it is taken for a field.
    Opaque,
}

#[derive(Clone, Default)]
struct Found {
    /// The last of each.
    values: Vec<(AttributeId, Vec<u8>)>,
    tally: Tally,
}

impl Listener for Found {
    fn on_value(&mut self, node: &Node, value: Value) {
        for role in &node.roles {
            match (*role, value.text()) {
                (Role::Report(report), _) => self.tally.take(report, value),
                (Role::Attribute(id), Some(text)) if value.kind != Kind::Null => {
                    self.values.retain(|(it, _)| *it != id);
                    self.values.push((id, text.to_vec()));
                }
                _ => {}
            }
        }
    }

    fn on_document_end(&mut self) {
        self.tally.end_document();
    }
}

pub struct ResponseScan {
    fields: Rc<Fields>,
    framing: Framing,
    json: Json,
    found: Found,
}

impl ResponseScan {
    pub fn new(fields: Rc<Fields>) -> Self {
        let framing = Framing::Unknown(Opening::default());
        Self { fields, framing, json: Json::new(true), found: Found::default() }
    }

    /// For a body that is compressed.
    pub fn give_up(&mut self) {
        self.framing = Framing::Opaque;
    }

    /// Whether more chunks can tell anything.
    pub fn is_open(&self) -> bool {
        match self.framing {
            Framing::Json => !self.json.is_broken(),
            ref other => !matches!(other, Framing::Opaque),
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while let Framing::Unknown(opening) = &mut self.framing
            && let Some(&byte) = chunk.split_off_first()
        {
            let Some(start) = opening.push(byte).map(<[u8]>::to_vec) else { continue };
            self.framing = match &*start {
                b"{" | b"[" => Framing::Json,
                start if LINE_STARTS.contains(&start) => Framing::Events(Events::new()),
                start if LINE_STARTS.iter().any(|it| it.starts_with(start)) => continue,
                _ => Framing::Opaque,
            };
            self.feed(&start);
        }
        let Self { fields, json, found, .. } = self;
        match &mut self.framing {
            Framing::Json => json.feed(chunk, fields, found),
            Framing::Events(events) => events.feed(chunk, json, fields, found),
            Framing::Unknown(_) | Framing::Opaque => {}
        }
    }

    /// The attributes' values as they stand. `usage` is from [`ResponseScan::usage`].
    pub fn values(&self, usage: Option<Usage>) -> Vec<(AttributeId, Vec<u8>)> {
        let counted = self.fields.llm.iter().filter_map(|(id, count)| {
            let tokens = match count {
                LlmCount::Input => usage?.input,
                LlmCount::Output => usage?.output,
                LlmCount::Total | LlmCount::Estimate => usage?.total,
            };
            Some((*id, tokens.to_string().into_bytes()))
        });
        self.found.values.iter().cloned().chain(counted).collect()
    }

    /// What the call has cost if it ends here, given a guess at its `prompt`. Nothing if the response
    /// cannot be read or the answer comes later, since that may be of any length.
    pub fn usage(&self, status: Option<u16>, prompt: u64) -> Option<Usage> {
        let mut found = self.found.clone();
        if let Some((node, length)) = self.json.open_text()
            && let Some(node) = self.fields.node(node)
        {
            found.on_value(node, Value { kind: Kind::Text, start: &[], length });
        }
        found.on_document_end();
        if found.tally.is_free(status.is_some_and(|status| status >= 300)) {
            return Some(Usage::default());
        }
        let is_known = self.is_open() && !found.tally.is_deferred();
        (is_known || found.tally.has_counts()).then(|| found.tally.usage(prompt))
    }
}
