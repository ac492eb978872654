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

pub struct Form {
    /// Each attribute's field, as [`spelling`] gives it.
    names: Vec<(AttributeId, Vec<u8>)>,
    /// The name that is being read. One also starts after a `;`, where older servers end a pair.
    name: Option<Token>,
    is_after_semicolon: bool,
    /// The attributes that take the value that is being read.
    takers: Vec<AttributeId>,
    value: Token,
    pub values: BodyValues,
}

/// Case is folded. `a[b]` and `a.b` are the nested field, and PHP reads both `a.b` and `a b` as `a_b`.
fn spelling(name: &[u8]) -> Vec<u8> {
    let name = case_folded(split_once(name, 0).0);
    let bytes = name.into_iter().skip_while(|it| b" [".contains(it)).filter(|it| *it != b']');
    bytes.map(|it| if b"[. ".contains(&it) { b'_' } else { it }).collect()
}

impl Form {
    pub fn new(fields: &Fields) -> Self {
        let names =
            fields.paths.iter().map(|(id, path)| (*id, spelling(path.as_bytes()))).collect();
        let (name, takers, value, values) = Default::default();
        let mut form = Self { names, name, is_after_semicolon: false, takers, value, values };
        form.begin_name(false);
        form
    }

    pub fn feed(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            let end = match self.name {
                Some(_) => input.iter().position(|byte| b"&;=".contains(byte)),
                None => memchr2(b'&', b';', input),
            };
            let (run, rest) =
                input.split_at_checked(end.unwrap_or(input.len())).unwrap_or_default();
            self.name.iter_mut().for_each(|name| name.push(run));
            self.value.push(run);
            let Some((&mark, rest)) = rest.split_first() else { return };
            input = rest;
            if mark == b'&' {
                self.end_pair();
                continue;
            }
            self.value.push(&[mark]);
            self.end_name(mark == b'=');
            if mark == b';' {
                self.begin_name(true);
            }
        }
    }

    fn begin_name(&mut self, is_after_semicolon: bool) {
        self.name.insert(Token::default()).begin(true);
        self.is_after_semicolon = is_after_semicolon;
    }

    fn end_name(&mut self, is_whole: bool) {
        let Some(token) = self.name.take().filter(|it| it.length > 0) else { return };
        let name = form_decoded(token.start());
        let spelled = spelling(&name);
        // What is kept of a long name can be only padding, with the real one still to come.
        let is_padded = token.length > token.start().len() && spelled.len() < name.len() / 2;
        for (id, wanted) in &self.names {
            match spelled.strip_prefix(&**wanted) {
                _ if is_padded => self.values.add(*id, Err(BodyProblem::Ambiguous)),
                Some([]) if self.is_after_semicolon || !is_whole => {
                    self.values.add(*id, Err(BodyProblem::Ambiguous))
                }
                Some([]) => {
                    self.takers.push(*id);
                    self.value.begin(true);
                }
                // `email[]` and `email[0]` make a list of it, where `email_again` is another field.
                Some([b'_', inner @ ..]) if is_inside_brackets(&name, inner) => {
                    self.values.add(*id, Err(BodyProblem::NotText))
                }
                _ => {}
            }
        }
    }

    /// Also for the end of the body.
    pub fn end_pair(&mut self) {
        self.end_name(true);
        if !self.takers.is_empty() {
            let value = self.value.end(&[]).0.map(form_decoded).ok_or(BodyProblem::LongValue);
            self.takers.drain(..).for_each(|id| self.values.add(id, value.clone()));
        }
        self.value.begin(false);
        self.begin_name(false);
    }
}

/// Whether the end of a name that is spelled `inner` follows a `[`.
fn is_inside_brackets(name: &[u8], inner: &[u8]) -> bool {
    let name = case_folded(split_once(name, 0).0);
    name.iter().rev().filter(|it| **it != b']').nth(inner.len()) == Some(&b'[')
}
