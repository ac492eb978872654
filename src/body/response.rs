//! The values in a response's body: JSON, JSON lines, server-sent events or AWS's event stream.

use std::rc::Rc;

use super::dialects::HEADERS;
use super::events::{Events, LINE_STARTS};
use super::fields::{Fields, Node, Role};
use super::frames::Frames;
use super::json::{Json, Kind, Listener, Value};
use super::opening::Opening;
use super::prompt::count_of;
use super::request::is_compressed;
use super::tally::Tally;
use super::usage::Usage;
use crate::config::{AttributeId, LlmValue};

/// Why a response does not tell what its call has cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnknownUsage {
    Compressed,
    Unreadable,
    Unreported,
    Deferred,
}

impl UnknownUsage {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Compressed => "is compressed",
            Self::Unreadable => "is neither JSON nor an event stream",
            Self::Unreported => "reports no usage in any dialect that slidegate knows",
            Self::Deferred => "only starts a call that goes on in the background",
        }
    }
}

enum Framing {
    Unknown(Opening),
    Json,
    Events(Events),
    Frames(Box<Frames>),
    /// Plain text can be a model's own, so nothing in it is taken for a field.
    Opaque(UnknownUsage),
}

#[derive(Clone, Default)]
struct Found {
    /// The last of each.
    values: Vec<(AttributeId, Vec<u8>)>,
    tally: Tally,
    documents: u64,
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
        self.documents += 1;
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

    pub fn on_headers(&mut self, header: &dyn Fn(&str) -> Option<Vec<u8>>) {
        if header("content-encoding").is_some_and(|codings| is_compressed(&codings)) {
            self.framing = Framing::Opaque(UnknownUsage::Compressed);
        }
        for (count, name) in HEADERS.into_iter().filter(|_| !self.fields.llm.is_empty()) {
            if let Some(number) = header(name).and_then(|text| count_of(&text)) {
                self.found.tally.take_header(count, number);
            }
        }
    }

    /// Whether more chunks can tell anything.
    pub fn is_open(&self) -> bool {
        self.obstacle().is_none()
    }

    fn obstacle(&self) -> Option<UnknownUsage> {
        match &self.framing {
            Framing::Json if self.json.is_broken() => Some(UnknownUsage::Unreadable),
            Framing::Frames(frames) if frames.is_broken() => Some(UnknownUsage::Unreadable),
            Framing::Opaque(reason) => Some(*reason),
            _ => None,
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while let Framing::Unknown(opening) = &mut self.framing
            && let Some(&byte) = chunk.split_off_first()
        {
            let Some(start) = opening.push(byte).map(<[u8]>::to_vec) else { continue };
            self.framing = match &*start {
                b"{" | b"[" => Framing::Json,
                // The first byte of a frame's length.
                [0] => Framing::Frames(Frames::new().into()),
                start if LINE_STARTS.contains(&start) => Framing::Events(Events::new()),
                start if LINE_STARTS.iter().any(|it| it.starts_with(start)) => continue,
                _ => Framing::Opaque(UnknownUsage::Unreadable),
            };
            self.feed(&start);
        }
        let Self { fields, json, found, .. } = self;
        match &mut self.framing {
            Framing::Json => json.feed(chunk, fields, found),
            Framing::Events(events) => events.feed(chunk, json, fields, found),
            Framing::Frames(frames) => {
                frames.feed(chunk, json, fields, found);
                if frames.has_failure {
                    found.tally.fail();
                }
            }
            Framing::Unknown(_) | Framing::Opaque(_) => {}
        }
    }

    /// The values so far of the attributes that read a field.
    pub fn fields(&self) -> impl Iterator<Item = (AttributeId, &[u8])> {
        self.found.values.iter().map(|(id, value)| (*id, value.as_slice()))
    }

    /// The model that has answered, or nothing if none is named.
    pub fn model(&self) -> &[u8] {
        let name = &self.found.tally.model;
        name.strip_prefix(b"models/").unwrap_or(name)
    }

    /// The values of those that count tokens. `usage` is from [`ResponseScan::usage`].
    pub fn counts(&self, usage: Usage) -> impl Iterator<Item = (AttributeId, u64)> {
        self.fields.llm.iter().filter_map(move |(id, value)| match value {
            LlmValue::Input => Some((*id, usage.input())),
            LlmValue::UncachedInput => Some((*id, usage.uncached_input())),
            LlmValue::Output => Some((*id, usage.output)),
            LlmValue::Total => Some((*id, usage.total())),
            LlmValue::Model | LlmValue::Prompt | LlmValue::Estimate | LlmValue::Cost => None,
        })
    }

    /// What the call has cost if it ends here, given a guess at its `prompt`.
    pub fn usage(&self, status: Option<u16>, prompt: u64) -> Result<Usage, UnknownUsage> {
        let mut found = self.found.clone();
        if let Some((node, length)) = self.json.open_text()
            && let Some(node) = self.fields.node(node)
        {
            found.on_value(node, Value { kind: Kind::Text, start: &[], length });
        }
        let Found { mut tally, documents, .. } = found;
        tally.end_document();
        if matches!(self.framing, Framing::Json) && documents == 1 {
            tally.end_whole_answer();
        }
        let can_estimate = match self.framing {
            // The client has left while the model was still reading its prompt.
            Framing::Unknown(_) => status.is_none_or(|status| status == 200),
            Framing::Json => tally.can_estimate(documents > 1),
            _ => tally.can_estimate(true),
        };
        match self.obstacle() {
            _ if tally.is_free(status.is_some_and(|status| status >= 300)) => Ok(Usage::default()),
            _ if tally.has_counts() => Ok(tally.usage(prompt)),
            _ if tally.is_deferred() => Err(UnknownUsage::Deferred),
            Some(obstacle) => Err(obstacle),
            None if can_estimate => Ok(tally.usage(prompt)),
            None => Err(UnknownUsage::Unreported),
        }
    }
}
