//! The values in a request's body, read so that the upstream can see no others.
//!
//! A body that looks like JSON is read as JSON whatever its type says, since many servers do so. One
//! that is also sent as a form is read both ways, as `{"a":"&email=x&"}` is a valid form too.

use std::rc::Rc;

use super::dialects::Hint;
use super::fields::{Fields, Node, NodeId, Role};
use super::form::Form;
use super::json::{Json, Kind, Listener, Value};
use super::opening::Opening;
use super::prompt::Prompt;
use super::values::{BodyProblem, BodyValues};
use crate::config::{AttributeId, LlmValue, digits};

/// Those in which an ASCII name has its usual bytes.
const CHARSETS: [&[u8]; 6] =
    [b"utf-8", b"utf8", b"us-ascii", b"ascii", b"iso-8859-1", b"windows-1252"];

enum Syntax {
    Unknown(Opening),
    Json,
    Form,
}

#[derive(Default)]
struct Found {
    values: BodyValues,
    names: Vec<NodeId>,
    nulls: Vec<AttributeId>,
    prompt: Prompt,
}

impl Listener for Found {
    /// Of two objects with one name, some servers take the first, some the last, and some both.
    /// A field's own values are compared instead.
    fn on_name(&mut self, id: NodeId, fields: &Fields) {
        if let Some(node) = fields.node(id).filter(|_| self.names.contains(&id)) {
            let is_own =
                |id| node.roles.iter().any(|it| matches!(it, Role::Attribute(own) if own == id));
            let within = node.attributes.iter().filter(|id| !is_own(*id));
            within.for_each(|id| self.values.add(*id, Err(BodyProblem::Repeated)));
        } else {
            self.names.push(id);
        }
    }

    /// To some servers it is a batch, to some its one item, and to some the fields in their order.
    fn on_list(&mut self, node: &Node) {
        node.attributes.iter().for_each(|id| self.values.add(*id, Err(BodyProblem::NotText)));
        if node.roles.contains(&Role::Hint(Hint::Prompts)) {
            self.prompt.take_list_of_prompts();
        }
    }

    fn on_value(&mut self, node: &Node, value: Value) {
        for role in &node.roles {
            match (*role, value.kind, value.text()) {
                (Role::Hint(hint), ..) => self.prompt.take(hint, value),
                (Role::Attribute(id), Kind::Null, _) if !self.nulls.contains(&id) => {
                    self.nulls.push(id)
                }
                (Role::Report(_), ..) | (_, Kind::Null, _) => {}
                (Role::Attribute(id), Kind::Object, _) => {
                    self.values.add(id, Err(BodyProblem::NotText))
                }
                (Role::Attribute(id), Kind::Number, Some(text)) => {
                    self.values.add(id, Ok(plain_number(text)))
                }
                (Role::Attribute(id), _, text) => {
                    self.values.add(id, text.map(<[u8]>::to_vec).ok_or(BodyProblem::LongValue))
                }
            }
        }
    }
}

/// `7.0` and `70e-1` are 7 to the upstream, so they must not be new clients.
fn plain_number(text: &[u8]) -> Vec<u8> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 9e15;
    let whole = serde_json::from_slice(text).ok().filter(is_exact);
    whole.map_or_else(|| text.to_vec(), |number| (number as i64).to_string().into_bytes())
}

pub struct RequestScan {
    fields: Rc<Fields>,
    max_size: u64,
    size: u64,
    /// Whether it is read as a form if it does not look like JSON.
    may_be_form: bool,
    is_sent_as_form: bool,
    syntax: Syntax,
    json: Json,
    found: Found,
    form: Form,
}

impl RequestScan {
    /// `header` gives every line of one of the request's headers.
    pub fn new(
        fields: Rc<Fields>,
        max_size: u64,
        header: &dyn Fn(&str) -> Vec<Vec<u8>>,
    ) -> Result<Self, BodyProblem> {
        let value = |name| header(name).join(&b',').to_ascii_lowercase();
        let kind = value("content-type");
        let says = |word: &[u8]| kind.windows(word.len()).any(|it| it == word);
        if is_compressed(&value("content-encoding")) {
            return Err(BodyProblem::Compressed);
        } else if says(b"multipart/") {
            return Err(BodyProblem::Multipart);
        } else if !has_plain_charset(&kind) {
            return Err(BodyProblem::Charset);
        } else if digits(&value("content-length")).is_some_and(|length| length > max_size) {
            return Err(BodyProblem::TooLarge);
        }
        // Rack reads a body without a type as a form.
        let is_sent_as_form = kind.is_empty() || says(b"urlencoded");
        Ok(Self {
            max_size,
            size: 0,
            may_be_form: (is_sent_as_form || says(b"text/plain")) && !says(b"json"),
            is_sent_as_form,
            syntax: Syntax::Unknown(Opening::default()),
            json: Json::new(false),
            found: Found::default(),
            form: Form::new(&fields),
            fields,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// After a problem, no more is to be fed.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), BodyProblem> {
        let room = usize::try_from(self.max_size - self.size).unwrap_or(usize::MAX);
        let (mut rest, excess) = chunk.split_at_checked(room).unwrap_or((chunk, &[]));
        self.size += rest.len() as u64;
        if !self.fields.llm.is_empty() {
            self.found.prompt.feed(rest);
        }
        while let Syntax::Unknown(opening) = &mut self.syntax
            && let Some(&byte) = rest.split_off_first()
        {
            if let Some(start) = opening.push(byte) {
                self.json.feed(start, &self.fields, &mut self.found);
                self.form.feed(start);
                let is_form =
                    self.may_be_form && start.first().copied().is_some_and(can_start_form);
                self.syntax = if is_form { Syntax::Form } else { Syntax::Json };
            }
        }
        if self.is_sent_as_form || matches!(self.syntax, Syntax::Form) {
            self.form.feed(rest);
        }
        if let Syntax::Json = self.syntax {
            self.json.feed(rest, &self.fields, &mut self.found);
            if self.json.is_broken() {
                return Err(BodyProblem::BrokenJson);
            }
        }
        if excess.is_empty() { Ok(()) } else { Err(BodyProblem::TooLarge) }
    }

    pub fn finish(mut self) -> BodyValues {
        self.form.end_pair();
        self.json.feed(b" ", &self.fields, &mut self.found);
        let Found { mut values, nulls, prompt, .. } = self.found;
        for id in nulls {
            if values.get(id) != Ok(None) {
                values.add(id, Err(BodyProblem::Repeated));
            }
        }
        match self.syntax {
            Syntax::Unknown(_) => return BodyValues::default(),
            Syntax::Form => values = self.form.values,
            Syntax::Json if !self.json.is_complete() => return BodyProblem::BrokenJson.into(),
            Syntax::Json => {
                for (id, _) in self.fields.paths.iter().filter(|_| self.is_sent_as_form) {
                    if self.form.values.get(*id) != Ok(None) {
                        values.add(*id, Err(BodyProblem::Ambiguous));
                    }
                }
            }
        }
        for (id, value) in &self.fields.llm {
            if values.get(*id) == Ok(None) {
                let output = if *value == LlmValue::Estimate { prompt.output() } else { 0 };
                values.add(*id, Ok((prompt.input(self.size) + output).to_string().into_bytes()));
            }
        }
        values.prompt = (!self.fields.llm.is_empty()).then(|| prompt.unreported_input(self.size));
        values
    }
}

/// Anything else is taken for JSON, and so refused unless it is. Lenient parsers also read JSON that
/// starts with a comment, or is in UTF-16.
fn can_start_form(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"%&*+-.=_~$@".contains(&byte) || (0x80..0xfe).contains(&byte)
}

/// By `Content-Encoding`.
pub fn is_compressed(codings: &[u8]) -> bool {
    let mut codings = codings.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    codings.any(|it| !it.is_empty() && !it.eq_ignore_ascii_case(b"identity"))
}

fn has_plain_charset(kind: &[u8]) -> bool {
    let mut named = kind
        .split(|it| b";,".contains(it))
        .filter_map(|it| it.trim_ascii().strip_prefix(b"charset"));
    named.all(|rest| {
        let name: Vec<u8> = rest.iter().copied().filter(|it| !b" \t=\"".contains(it)).collect();
        CHARSETS.contains(&&*name)
    })
}
