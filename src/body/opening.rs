//! The start of a body, by which its format is told. Its declared type is often wrong.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A body's first bytes, after white space and a byte order mark.
#[derive(Default)]
pub struct Opening(Vec<u8>);

impl Opening {
    /// Takes one more byte, and returns them all once there are some.
    pub fn push(&mut self, byte: u8) -> Option<&[u8]> {
        self.0.push(byte);
        if matches!(&*self.0, [b' ' | b'\t' | b'\r' | b'\n'] | BYTE_ORDER_MARK) {
            self.0.clear();
        }
        (!BYTE_ORDER_MARK.starts_with(&self.0)).then_some(&self.0)
    }
}
