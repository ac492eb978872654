//! A name or a value on its way in.

/// Of a longer one, only the start is kept.
pub const MAX_BYTES: usize = 8192;

#[derive(Default)]
pub struct Token {
    /// If not, nothing of it is kept.
    pub is_wanted: bool,
    pub length: usize,
    bytes: Vec<u8>,
    /// The first half of a surrogate pair, until the second comes.
    surrogate: Option<u16>,
}

impl Token {
    #[inline(always)]
    pub fn begin(&mut self, is_wanted: bool) {
        (self.is_wanted, self.length, self.surrogate) = (is_wanted, 0, None);
        self.bytes.clear();
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.is_wanted && !bytes.is_empty() {
            self.end_surrogate();
            self.length = self.length.saturating_add(bytes.len());
            let room = MAX_BYTES - self.bytes.len();
            self.bytes.extend_from_slice(bytes.get(..room).unwrap_or(bytes));
        }
    }

    /// Half of a surrogate pair becomes U+FFFD, as in Go.
    pub fn push_utf16(&mut self, unit: u16) {
        let pair = self.surrogate.take_if(|_| (0xdc00..0xe000).contains(&unit));
        if (0xd800..0xdc00).contains(&unit) {
            self.end_surrogate();
            self.surrogate = Some(unit);
        } else {
            let letter = char::decode_utf16(pair.into_iter().chain([unit])).next();
            self.push_char(letter.and_then(Result::ok).unwrap_or(char::REPLACEMENT_CHARACTER));
        }
    }

    fn push_char(&mut self, letter: char) {
        self.push(letter.encode_utf8(&mut [0; 4]).as_bytes());
    }

    fn end_surrogate(&mut self) {
        if self.surrogate.take().is_some() {
            self.push_char(char::REPLACEMENT_CHARACTER);
        }
    }

    /// Makes room by handing over what is kept, in whole groups of `unit` bytes.
    pub fn take(&mut self, unit: usize) -> Vec<u8> {
        let rest = self.bytes.split_off(self.bytes.len() - self.bytes.len() % unit);
        std::mem::replace(&mut self.bytes, rest)
    }

    /// As much of it as is kept, and its whole length. Most come in one piece, which is then not
    /// copied.
    #[inline(always)]
    pub fn end<'a>(&'a mut self, last: &'a [u8]) -> (&'a [u8], usize) {
        if self.length == 0 && self.surrogate.is_none() {
            return (last.get(..MAX_BYTES).unwrap_or(last), last.len());
        }
        self.end_surrogate();
        self.push(last);
        (&self.bytes, self.length)
    }
}
