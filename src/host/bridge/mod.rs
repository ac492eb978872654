//! HTTP/1.1 on one side, RESP on the other. It knows nothing about limits.
//!
//! A call is `POST /<number of commands>` with the commands as its body, and the response holds
//! that many replies. Bytes that pass through stay in Envoy's buffers: the bridge only says what to
//! cut from the front of a piece, or to put there.

#[cfg(target_arch = "wasm32")]
pub mod filter;
#[cfg(test)]
mod tests;

// `bridge/lib.rs`, at the top of the project, builds this folder without the rest of the crate.
use super::resp::{self, ParseError};

/// A request's head is never longer, so no more of a piece needs to be read.
pub const MAX_HEAD: usize = 4096;
const MAX_REPLY_BYTES: usize = 32 << 20;

/// The connection cannot go on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BridgeError {
    #[error("expected `POST /<number of commands>` with a content-length, one at a time")]
    BadRequest,
    #[error("Redis's replies are malformed, too large, or more than were announced")]
    BadReplies,
    /// The bridge has no engine to report a broken invariant, so this stands for one.
    #[error("internal error: a buffer is shorter than was counted; please report this")]
    Internal,
}

/// One connection.
#[derive(Default)]
pub struct Bridge {
    partial_head: Vec<u8>,
    body_left: usize,
    replies_left: usize,
    held: Vec<u8>,
    /// How much of `held` is whole replies.
    counted: usize,
}

impl Bridge {
    /// Takes a piece of the request, and returns how many bytes to cut from its front.
    /// `start` gives the first [`MAX_HEAD`] bytes, and is called only while a head is being read.
    pub fn on_request(
        &mut self,
        length: usize,
        start: impl FnOnce() -> Result<Vec<u8>, BridgeError>,
    ) -> Result<usize, BridgeError> {
        let mut cut = 0;
        if self.replies_left == 0 && self.body_left == 0 {
            let earlier = self.partial_head.len();
            let mut head = start()?;
            head.splice(..0, self.partial_head.drain(..));
            head.truncate(MAX_HEAD);
            let Some(head_length) = self.read_head(&head)? else {
                self.partial_head = head;
                return Ok(length);
            };
            cut = head_length.saturating_sub(earlier);
        }
        let body = length.saturating_sub(cut);
        self.body_left = self.body_left.checked_sub(body).ok_or(BridgeError::BadRequest)?;
        Ok(cut)
    }

    /// The head's length, once it is whole.
    fn read_head(&mut self, bytes: &[u8]) -> Result<Option<usize>, BridgeError> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let length = match request.parse(bytes) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD => return Ok(None),
            _ => return Err(BridgeError::BadRequest),
        };
        let positive = |text: Option<&str>| {
            text.and_then(|text| text.parse().ok())
                .filter(|number| *number > 0)
                .ok_or(BridgeError::BadRequest)
        };
        let size = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        self.body_left = positive(size.and_then(|header| str::from_utf8(header.value).ok()))?;
        self.replies_left = positive(request.path.and_then(|path| path.strip_prefix('/')))?;
        Ok(Some(length))
    }

    /// Takes a piece of the replies. If it is the last, returns what to put in front of it.
    /// Otherwise the bridge keeps the piece, and nothing may be passed on.
    pub fn on_replies(&mut self, piece: Vec<u8>) -> Result<Option<Vec<u8>>, BridgeError> {
        let earlier = self.held.len();
        if self.replies_left == 0 || earlier + piece.len() > MAX_REPLY_BYTES {
            return Err(BridgeError::BadReplies);
        }
        if earlier == 0 {
            self.held = piece;
        } else {
            self.held.extend_from_slice(&piece);
        }
        while self.replies_left > 0 {
            match resp::parse(self.held.get(self.counted..).ok_or(BridgeError::Internal)?) {
                Ok((_, rest)) => self.counted = self.held.len() - rest.len(),
                Err(ParseError::Incomplete) => return Ok(None),
                Err(ParseError::Malformed) => return Err(BridgeError::BadReplies),
            }
            self.replies_left -= 1;
        }
        let replies = std::mem::take(&mut self.held);
        if std::mem::take(&mut self.counted) != replies.len() {
            return Err(BridgeError::BadReplies);
        }
        let mut length = itoa::Buffer::new();
        let length = length.format(replies.len()).as_bytes();
        let kept = replies.get(..earlier).ok_or(BridgeError::Internal)?;
        Ok(Some([b"HTTP/1.1 200 OK\r\ncontent-length: ", length, b"\r\n\r\n", kept].concat()))
    }
}
