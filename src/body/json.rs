//! JSON, a chunk at a time.
//!
//! The push parsers on crates.io keep each string whole, and a prompt or an image can be most of a
//! body. This one keeps only the names and values that [`Fields`] asks for, up to a length. Like
//! most servers, it lets a string hold bytes that are not UTF-8, and half of a surrogate pair.

use super::fields::{Fields, Node, NodeId};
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
    fn on_name(&mut self, _: NodeId, _: &Node) {}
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
    Escape,
    Hex {
        digits: u8,
        code: u16,
    },
    Number(Digits),
    /// The rest of `true`, `false` or `null`.
    Word {
        word: &'static str,
        matched: usize,
    },
    /// The rest of a line that is not JSON.
    BadLine,
    Broken,
}

/// The last part of a number so far.
#[derive(Clone, Copy, PartialEq)]
enum Digits {
    Minus,
    Zero,
    Whole,
    Point,
    Fraction,
    E,
    Sign,
    Exponent,
}

impl Digits {
    fn after(self, byte: u8) -> Option<Self> {
        use Digits::{E, Exponent, Fraction, Minus, Point, Sign, Whole, Zero};
        Some(match (self, byte) {
            (Minus, b'0') => Zero,
            (Minus | Whole, b'0'..=b'9') => Whole,
            (Zero | Whole, b'.') => Point,
            (Point | Fraction, b'0'..=b'9') => Fraction,
            (Zero | Whole | Fraction, b'e' | b'E') => E,
            (E, b'+' | b'-') => Sign,
            (E | Sign | Exponent, b'0'..=b'9') => Exponent,
            _ => return None,
        })
    }

    fn can_end(self) -> bool {
        matches!(self, Self::Zero | Self::Whole | Self::Fraction | Self::Exponent)
    }
}

/// An open object or list.
#[derive(Clone, Copy)]
struct Level {
    is_object: bool,
    node: Option<NodeId>,
}

pub struct Json {
    /// Whether one document may follow another, as in JSON lines.
    is_sequence: bool,
    state: State,
    levels: Vec<Level>,
    /// That of the value that is being read, if it is wanted.
    node: Option<NodeId>,
    is_in_name: bool,
    token: Token,
    spans_lines: bool,
}

impl Json {
    pub fn new(is_sequence: bool) -> Self {
        Self {
            is_sequence,
            state: State::Value,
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
        let is_open = matches!(self.state, State::Text | State::Escape | State::Hex { .. });
        Some((self.node.filter(|_| is_open && !self.is_in_name)?, self.token.length))
    }

    pub fn feed(&mut self, mut input: &[u8], fields: &Fields, listener: &mut dyn Listener) {
        while let Some((&byte, rest)) = input.split_first() {
            input = match self.state {
                State::Broken => return,
                State::Text => self.read_text(input, fields, listener),
                _ => {
                    if self.read_byte(byte, fields, listener) {
                        rest
                    } else {
                        input
                    }
                }
            };
        }
    }

    /// Returns whether the byte is used up. If not, it is read again in the new state.
    fn read_byte(&mut self, byte: u8, fields: &Fields, listener: &mut dyn Listener) -> bool {
        let in_object = || self.levels.last().is_some_and(|level| level.is_object);
        match (self.state, byte) {
            (State::Number(digits), _) => match digits.after(byte) {
                Some(digits) => {
                    self.token.push(&[byte]);
                    self.state = State::Number(digits);
                }
                None if digits.can_end() => {
                    self.end_scalar(Kind::Number, &[], fields, listener);
                    return false;
                }
                None => return self.fail(),
            },
            (State::Word { word, matched }, _) if word.as_bytes().get(matched) == Some(&byte) => {
                self.state = State::Word { word, matched: matched + 1 };
                if matched + 1 == word.len() {
                    let kind = if word == "null" { Kind::Null } else { Kind::Boolean };
                    self.end_scalar(kind, word.as_bytes(), fields, listener);
                }
            }
            (State::Escape, b'u') => self.state = State::Hex { digits: 0, code: 0 },
            (State::Escape, _) if let Some(byte) = unescaped(byte) => {
                self.token.push(&[byte]);
                self.state = State::Text;
            }
            (State::Hex { digits, code }, _) if let Some(digit) = char::from(byte).to_digit(16) => {
                let code = code << 4 | digit as u16;
                self.state = State::Hex { digits: digits + 1, code };
                if digits == 3 {
                    self.token.push_utf16(code);
                    self.state = State::Text;
                }
            }
            (State::Word { .. } | State::Escape | State::Hex { .. }, _) => return self.fail(),
            (State::BadLine, b'\n') => self.restart(),
            (State::BadLine, _) | (_, b' ' | b'\t' | b'\r') => {}
            (_, b'\n') => self.spans_lines = !self.levels.is_empty(),
            (State::Name | State::NameOrEnd, b'"') => {
                let node = self.levels.last().and_then(|level| fields.node(level.node?));
                self.token.begin(node.is_some_and(Node::has_children));
                (self.state, self.is_in_name) = (State::Text, true);
            }
            (State::Colon, b':') => self.state = State::Value,
            (State::CommaOrEnd, b',') if in_object() => self.state = State::Name,
            (State::CommaOrEnd, b',') => {
                (self.state, self.node) = (State::Value, self.levels.last().and_then(|it| it.node));
            }
            (State::CommaOrEnd | State::NameOrEnd | State::ValueOrEnd, b'}' | b']')
                if in_object() == (byte == b'}') =>
            {
                self.levels.pop();
                self.end_value(listener);
            }
            (State::Value | State::ValueOrEnd, _) => {
                return self.begin_value(byte, fields, listener);
            }
            _ => return self.fail(),
        }
        true
    }

    fn begin_value(&mut self, byte: u8, fields: &Fields, listener: &mut dyn Listener) -> bool {
        let node = self.node.and_then(|id| fields.node(id));
        self.token.begin(node.is_some_and(|node| !node.roles.is_empty()));
        self.is_in_name = false;
        self.state = match byte {
            b'"' => State::Text,
            b'{' | b'[' if self.levels.len() < MAX_DEPTH => {
                let is_object = byte == b'{';
                self.levels.push(Level { is_object, node: self.node });
                match node {
                    Some(node) if is_object => {
                        listener.on_value(node, Value { kind: Kind::Object, start: &[], length: 0 })
                    }
                    Some(node) => listener.on_list(node),
                    None => {}
                }
                if is_object { State::NameOrEnd } else { State::ValueOrEnd }
            }
            b'-' | b'0'..=b'9' => {
                self.token.push(&[byte]);
                State::Number(Digits::Minus.after(byte).unwrap_or(Digits::Minus))
            }
            b't' => State::Word { word: "true", matched: 1 },
            b'f' => State::Word { word: "false", matched: 1 },
            b'n' => State::Word { word: "null", matched: 1 },
            _ => return self.fail(),
        };
        true
    }

    /// Takes a run of plain bytes at once, and returns what is left.
    fn read_text<'a>(
        &mut self,
        input: &'a [u8],
        fields: &Fields,
        listener: &mut dyn Listener,
    ) -> &'a [u8] {
        let (plain, rest) = input.split_at_checked(plain_length(input)).unwrap_or_default();
        match rest.split_first() {
            Some((b'"', rest)) if self.is_in_name => {
                let parent = self.levels.last().and_then(|level| fields.node(level.node?));
                self.node = parent.and_then(|parent| parent.child(self.token.end(plain).0));
                if let Some((id, node)) = self.node.and_then(|id| Some((id, fields.node(id)?))) {
                    listener.on_name(id, node);
                }
                self.state = State::Colon;
                rest
            }
            Some((b'"', rest)) => {
                self.end_scalar(Kind::Text, plain, fields, listener);
                rest
            }
            Some((b'\\', rest)) => {
                self.token.push(plain);
                self.state = State::Escape;
                rest
            }
            Some(_) => {
                self.fail();
                rest
            }
            None => {
                self.token.push(plain);
                rest
            }
        }
    }

    fn end_scalar(
        &mut self,
        kind: Kind,
        last: &[u8],
        fields: &Fields,
        listener: &mut dyn Listener,
    ) {
        if self.token.is_wanted
            && let Some(node) = self.node.and_then(|id| fields.node(id))
        {
            let (start, length) = self.token.end(last);
            listener.on_value(node, Value { kind, start, length });
        }
        self.end_value(listener);
    }

    fn end_value(&mut self, listener: &mut dyn Listener) {
        self.state = State::CommaOrEnd;
        if self.levels.is_empty() {
            listener.on_document_end();
            self.restart();
            self.state = if self.is_sequence { State::Value } else { State::Nothing };
        }
    }

    /// The next line of JSON lines starts afresh. In a document of many lines it would be a part of
    /// that, maybe of a model's making, and could pass for a document of its own.
    fn fail(&mut self) -> bool {
        let can_recover = self.is_sequence && !self.spans_lines;
        self.state = if can_recover { State::BadLine } else { State::Broken };
        false
    }
}

fn unescaped(byte: u8) -> Option<u8> {
    Some(match byte {
        b'"' | b'\\' | b'/' => byte,
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        _ => return None,
    })
}

/// How many bytes come before the first quote, backslash or control character.
fn plain_length(input: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of each byte that is below `bound`. It can be wrong only after the first.
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, rest) = input.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = (equal(word, b'"') | equal(word, b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|it| !matches!(it, b'"' | b'\\' | ..b' ')).count()
}
