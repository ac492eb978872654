//! JSON, a chunk at a time.
//!
//! The push parsers on crates.io keep each string whole, and a prompt or an image can be most of a
//! body. This one keeps only the names and values that [`Fields`] asks for, up to a length. Like
//! most servers, it lets a string hold bytes that are not UTF-8, and half of a surrogate pair.
//!
//! Every byte of a stream goes through here, and the module is built for size. So what runs for each
//! token is inlined by force.

use super::fields::{Fields, Node, NodeId};
use super::lexemes::{Digits, plain_length, unescaped};
use super::token::Token;

const MAX_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    Text,
    /// It has only begun.
    Object,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub kind: Kind,
    /// Decoded, and as much as is kept.
    pub start: &'a [u8],
    pub length: usize,
}

impl<'a> Value<'a> {
    /// Nothing if it is too long to be kept.
    pub fn text(self) -> Option<&'a [u8]> {
        (self.start.len() == self.length && self.kind != Kind::Object).then_some(self.start)
    }
}

pub trait Listener {
    fn on_name(&mut self, _: NodeId, _: &Fields) {}
    /// Each of its items is then a value of the same field.
    fn on_list(&mut self, _: &Node) {}
    fn on_value(&mut self, node: &Node, value: Value);
    fn on_document_end(&mut self) {}
}

/// What may come next.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Value,
    ValueOrEnd,
    Name,
    NameOrEnd,
    Colon,
    CommaOrEnd,
    /// Only white space, after the one document of a request.
    Nothing,
    Text,
    /// More of [`Json::digits`].
    Number,
    /// More of [`Json::sequence`].
    Sequence,
    /// The rest of a line that is not JSON.
    BadLine,
    Broken,
}

/// A few bytes that belong together.
#[derive(Clone, Copy)]
enum Sequence {
    Escape,
    Hex { digits: u8, code: u16 },
    Word { word: &'static [u8], matched: usize },
}

/// An open object or list.
#[derive(Clone, Copy)]
struct Level {
    is_object: bool,
    node: Option<NodeId>,
}

/// What one chunk is read for.
struct Wanted<'a> {
    fields: &'a Fields,
    listener: &'a mut dyn Listener,
}

pub struct Json {
    /// Whether one document may follow another, as in JSON lines.
    has_many: bool,
    state: State,
    digits: Digits,
    sequence: Sequence,
    levels: Vec<Level>,
    /// That of the value that is being read, if it is wanted.
    node: Option<NodeId>,
    is_in_name: bool,
    token: Token,
    spans_lines: bool,
}

impl Json {
    pub fn new(has_many: bool) -> Self {
        Self {
            has_many,
            state: State::Value,
            digits: Digits::Minus,
            sequence: Sequence::Escape,
            levels: Vec::new(),
            node: Some(Fields::ROOT),
            is_in_name: false,
            token: Token::default(),
            spans_lines: false,
        }
    }

    /// Forgets a document that is unfinished or broken.
    pub fn restart(&mut self) {
        self.levels.clear();
        (self.state, self.node, self.spans_lines) = (State::Value, Some(Fields::ROOT), false);
    }

    pub fn is_broken(&self) -> bool {
        self.state == State::Broken
    }

    /// Whether the one document has ended. A number ends only with the byte after it.
    pub fn is_complete(&self) -> bool {
        self.state == State::Nothing
    }

    /// The field and the length so far of a text that has been cut off.
    pub fn open_text(&self) -> Option<(NodeId, usize)> {
        let is_open = matches!(self.state, State::Text | State::Sequence) && !self.is_in_name;
        Some((self.node.filter(|_| is_open)?, self.token.length))
    }

    /// Hands over that text so far, in whole groups of `unit` bytes. Its value then has only the rest.
    pub fn take_open_text(&mut self, unit: usize) -> Vec<u8> {
        self.token.take(unit)
    }

    /// Each step returns the input that it leaves.
    pub fn feed(&mut self, mut input: &[u8], fields: &Fields, listener: &mut dyn Listener) {
        let wanted = &mut Wanted { fields, listener };
        while let Some((&byte, rest)) = input.split_first() {
            input = match (self.state, byte) {
                (State::Text, _) => self.read_text(input, wanted),
                (State::Colon, b':') => self.go_on(State::Value, rest),
                (State::Name | State::NameOrEnd, b'"') => {
                    self.is_in_name = true;
                    self.token.begin(self.levels.last().is_some_and(|it| it.node.is_some()));
                    self.go_on(State::Text, rest)
                }
                (State::CommaOrEnd, b',') => match self.levels.last() {
                    Some(&Level { is_object: false, node }) => {
                        self.node = node;
                        self.go_on(State::Value, rest)
                    }
                    _ => self.go_on(State::Name, rest),
                },
                (State::CommaOrEnd | State::NameOrEnd | State::ValueOrEnd, b'}' | b']') => {
                    match self.levels.pop_if(|level| level.is_object == (byte == b'}')) {
                        Some(_) => self.end_value(rest, wanted),
                        None => self.fail(input),
                    }
                }
                (State::Number, _) => self.read_number(input, wanted),
                (State::Sequence, _) => {
                    self.read_sequence(byte, rest, wanted).unwrap_or_else(|| self.fail(input))
                }
                (State::Broken, _) => return,
                (State::BadLine, b'\n') => {
                    self.restart();
                    rest
                }
                (State::BadLine, _) | (_, b' ' | b'\t' | b'\r') => rest,
                (_, b'\n') => {
                    self.spans_lines = !self.levels.is_empty();
                    rest
                }
                (State::Value | State::ValueOrEnd, _) => match self.begin_value(byte, wanted) {
                    Some(state) => self.go_on(state, rest),
                    None => self.fail(input),
                },
                _ => self.fail(input),
            };
        }
    }

    #[inline(always)]
    fn go_on<'a>(&mut self, state: State, rest: &'a [u8]) -> &'a [u8] {
        self.state = state;
        rest
    }

    /// Nothing if no value starts so.
    #[inline(always)]
    fn begin_value(&mut self, byte: u8, Wanted { fields, listener }: &mut Wanted) -> Option<State> {
        let node = self.node.and_then(|id| fields.node(id));
        self.token.begin(node.is_some_and(|node| !node.roles.is_empty()));
        self.is_in_name = false;
        let word: &[u8] = match byte {
            b'"' => return Some(State::Text),
            b'{' if self.levels.len() < MAX_DEPTH => {
                self.levels.push(Level { is_object: true, node: self.node });
                let value = Value { kind: Kind::Object, start: &[], length: 0 };
                node.into_iter().for_each(|node| listener.on_value(node, value));
                return Some(State::NameOrEnd);
            }
            b'[' if self.levels.len() < MAX_DEPTH => {
                self.levels.push(Level { is_object: false, node: self.node });
                node.into_iter().for_each(|node| listener.on_list(node));
                return Some(State::ValueOrEnd);
            }
            b'-' | b'0'..=b'9' => {
                self.token.push(&[byte]);
                self.digits = Digits::Minus.after(byte).unwrap_or(Digits::Minus);
                return Some(State::Number);
            }
            b't' => b"true",
            b'f' => b"false",
            b'n' => b"null",
            _ => return None,
        };
        self.sequence = Sequence::Word { word, matched: 1 };
        Some(State::Sequence)
    }

    /// Takes a run of plain bytes at once.
    #[inline(always)]
    fn read_text<'a>(&mut self, input: &'a [u8], wanted: &mut Wanted) -> &'a [u8] {
        let (plain, rest) = input.split_at_checked(plain_length(input)).unwrap_or_default();
        match rest {
            [b'"', rest @ ..] if self.is_in_name => {
                let parent = self.levels.last().and_then(|level| wanted.fields.node(level.node?));
                self.node = parent.and_then(|parent| parent.child(self.token.end(plain).0));
                self.node.into_iter().for_each(|id| wanted.listener.on_name(id, wanted.fields));
                self.go_on(State::Colon, rest)
            }
            [b'"', rest @ ..] => self.end_scalar(Kind::Text, plain, rest, wanted),
            [b'\\', rest @ ..] => {
                self.token.push(plain);
                self.sequence = Sequence::Escape;
                self.go_on(State::Sequence, rest)
            }
            [] => {
                self.token.push(plain);
                rest
            }
            _ => self.fail(rest),
        }
    }

    fn read_number<'a>(&mut self, input: &'a [u8], wanted: &mut Wanted) -> &'a [u8] {
        let fits = |byte: &&u8| self.digits.after(**byte).map(|it| self.digits = it).is_some();
        let length = input.iter().take_while(fits).count();
        let (run, rest) = input.split_at_checked(length).unwrap_or_default();
        if rest.is_empty() {
            self.token.push(run);
            rest
        } else if self.digits.can_end() {
            self.end_scalar(Kind::Number, run, rest, wanted)
        } else {
            self.fail(rest)
        }
    }

    /// Nothing if it cannot go on with this byte.
    #[inline(always)]
    fn read_sequence<'a>(
        &mut self,
        byte: u8,
        rest: &'a [u8],
        wanted: &mut Wanted,
    ) -> Option<&'a [u8]> {
        match self.sequence {
            Sequence::Word { word, matched } if word.get(matched) != Some(&byte) => return None,
            Sequence::Word { word, matched } if matched + 1 == word.len() => {
                let kind = if byte == b'l' { Kind::Null } else { Kind::Boolean };
                return Some(self.end_scalar(kind, word, rest, wanted));
            }
            Sequence::Word { word, matched } => {
                self.sequence = Sequence::Word { word, matched: matched + 1 }
            }
            Sequence::Escape if byte == b'u' => {
                self.sequence = Sequence::Hex { digits: 0, code: 0 }
            }
            Sequence::Escape => {
                self.token.push(&[unescaped(byte)?]);
                self.state = State::Text;
            }
            Sequence::Hex { digits, code } => {
                let code = code << 4 | char::from(byte).to_digit(16)? as u16;
                self.sequence = Sequence::Hex { digits: digits + 1, code };
                if digits == 3 {
                    self.token.push_utf16(code);
                    self.state = State::Text;
                }
            }
        }
        Some(rest)
    }

    /// `last` is what the token does not have yet.
    #[inline(always)]
    fn end_scalar<'a>(
        &mut self,
        kind: Kind,
        last: &[u8],
        rest: &'a [u8],
        wanted: &mut Wanted,
    ) -> &'a [u8] {
        if self.token.is_wanted
            && let Some(node) = self.node.and_then(|id| wanted.fields.node(id))
        {
            let (start, length) = self.token.end(last);
            wanted.listener.on_value(node, Value { kind, start, length });
        }
        self.end_value(rest, wanted)
    }

    #[inline(always)]
    fn end_value<'a>(&mut self, rest: &'a [u8], wanted: &mut Wanted) -> &'a [u8] {
        if !self.levels.is_empty() {
            return self.go_on(State::CommaOrEnd, rest);
        }
        wanted.listener.on_document_end();
        self.restart();
        self.go_on(if self.has_many { State::Value } else { State::Nothing }, rest)
    }

    /// The next line of JSON lines starts afresh. In a document of many lines it would be a part of
    /// that, maybe of a model's making, and could pass for a document of its own.
    fn fail<'a>(&mut self, rest: &'a [u8]) -> &'a [u8] {
        self.go_on(
            if self.has_many && !self.spans_lines { State::BadLine } else { State::Broken },
            rest,
        )
    }
}
