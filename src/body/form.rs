//! A form-encoded body, a chunk at a time.
//!
//! Servers take many spellings for one name. All of them count here, so that sending the real value
//! under one and a decoy under another is a repeated field.

use memchr::memchr2;

use super::fields::Fields;
use super::token::Token;
use super::values::{BodyProblem, BodyValues};
use crate::canonical::{case_folded, form_decoded, split_once};
use crate::config::AttributeId;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Name,
    /// After a `;`, where older servers end a pair and others go on with the value.
    NameToSome,
    Value,
}

pub struct Form {
    /// Each attribute's field, as [`spelling`] gives it.
    fields: Vec<(AttributeId, Vec<u8>)>,
    part: Part,
    token: Token,
    /// The attributes that take the value that is being read.
    takers: Vec<AttributeId>,
    pub values: BodyValues,
}

/// Each byte that counts in a name, with the rest after it. `a[b]` and `a.b` are the nested field, and
/// PHP reads both `a.b` and `a b` as `a_b`.
fn spelling(name: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let tails = std::iter::successors(name.split_first(), |(_, rest)| rest.split_first());
    (tails.skip_while(|(byte, _)| b" []".contains(byte)).filter(|(byte, _)| **byte != b']'))
        .map(|(byte, rest)| (if b"[. ".contains(byte) { b'_' } else { *byte }, rest))
}

/// How a name stands to a field's.
enum Likeness {
    Same,
    /// As `email[]` and `[email]x`, which are a list, an object or the field itself to some servers.
    Bracketed,
    /// It ends before the field's does.
    Shorter,
    Other,
}

fn likeness(name: &[u8], field: &[u8]) -> Likeness {
    let (mut spelled, mut rest) = (spelling(name), name);
    for wanted in field {
        rest = match spelled.next() {
            Some((byte, rest)) if byte == *wanted => rest,
            Some(_) => return Likeness::Other,
            None => return Likeness::Shorter,
        };
    }
    match rest {
        [] | [b']'] => Likeness::Same,
        [b'[' | b']', ..] => Likeness::Bracketed,
        _ => Likeness::Other,
    }
}

impl Form {
    pub fn new(fields: &Fields) -> Self {
        let spelled = |path: &str| spelling(&case_folded(path.as_bytes())).map(|it| it.0).collect();
        let fields = fields.paths.iter().map(|(id, path)| (*id, spelled(path))).collect();
        let (token, takers, values) = Default::default();
        let mut form = Self { fields, part: Part::Name, token, takers, values };
        form.begin(Part::Name);
        form
    }

    pub fn feed(&mut self, mut input: &[u8]) {
        while !input.is_empty() && !self.fields.is_empty() {
            let end = match self.part {
                Part::Value => memchr2(b'&', b';', input),
                _ => input.iter().position(|byte| matches!(byte, b'&' | b';' | b'=')),
            };
            let (run, rest) =
                input.split_at_checked(end.unwrap_or(input.len())).unwrap_or_default();
            self.token.push(run);
            let Some((&mark, rest)) = rest.split_first() else { return };
            input = rest;
            match mark {
                b'&' => self.end_pair(),
                b'=' => self.end_name(),
                _ => {
                    self.end_name();
                    self.give(Err(BodyProblem::Ambiguous));
                    self.begin(Part::NameToSome);
                }
            }
        }
    }

    fn begin(&mut self, part: Part) {
        self.part = part;
        self.token.begin(part != Part::Value || !self.takers.is_empty());
    }

    fn end_name(&mut self) {
        if self.part == Part::Value {
            return;
        }
        let (start, length) = self.token.end(&[]);
        // A body can have millions of short names, which spell no longer one in ASCII.
        if self.fields.iter().any(|(_, field)| length >= field.len() || !field.is_ascii()) {
            let (mut name, is_cut) = (form_decoded(start), start.len() < length);
            // The cut can go through an escape or a letter.
            name.truncate(name.len() - if is_cut { 4 } else { 0 });
            let name = case_folded(split_once(&name, 0).0);
            for (id, field) in &self.fields {
                match likeness(&name, field) {
                    Likeness::Same if self.part == Part::Name && !is_cut => self.takers.push(*id),
                    Likeness::Shorter if !is_cut => {}
                    Likeness::Other => {}
                    _ => self.values.add(*id, Err(BodyProblem::Ambiguous)),
                }
            }
        }
        self.begin(Part::Value);
    }

    /// Also for the end of the body.
    pub fn end_pair(&mut self) {
        self.end_name();
        if !self.takers.is_empty() {
            let (start, length) = self.token.end(&[]);
            let value = (start.len() == length).then(|| form_decoded(start));
            self.give(value.ok_or(BodyProblem::LongValue));
        }
        self.begin(Part::Name);
    }

    fn give(&mut self, value: Result<Vec<u8>, BodyProblem>) {
        self.takers.drain(..).for_each(|id| self.values.add(id, value.clone()));
    }
}
