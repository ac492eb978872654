//! The body that a callback has been given.

use std::ops::Range;

use proxy_wasm::hostcalls;
use proxy_wasm::types::BufferType;

use crate::invariant::Required;

/// An earlier filter can hand on a whole body at once, and a module's memory never shrinks.
const MAX_PIECE: usize = 64 << 10;

/// Copies of a part of it, piece by piece. The body itself stays as it is.
pub fn pieces(
    buffer: BufferType,
    Range { start, end }: Range<usize>,
) -> impl Iterator<Item = Vec<u8>> {
    (start..end).step_by(MAX_PIECE).map_while(move |start| {
        let piece = hostcalls::get_buffer(buffer, start, MAX_PIECE.min(end - start));
        piece.ok().flatten().required("a body can be read in its callback")
    })
}
