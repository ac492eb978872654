//! Each sample is scanned whole, a byte at a time, and cut in two at every place.

mod dialects;
mod requests;
mod responses;

use serde_json::Value;

fn events(documents: &[Value]) -> String {
    documents.iter().map(|it| format!("event: x\ndata: {it}\n\n")).collect()
}

fn lines(documents: &[Value]) -> String {
    documents.iter().map(|it| format!("{it}\n")).collect()
}

/// What `scan` makes of a body, which must not depend on its chunks.
#[track_caller]
fn under_every_split<T: PartialEq + std::fmt::Debug>(
    body: &[u8],
    scan: impl Fn(&[&[u8]]) -> T,
) -> T {
    let whole = scan(&[body]);
    assert_eq!(scan(&body.chunks(1).collect::<Vec<_>>()), whole, "{}", body.escape_ascii());
    for cut in (0..body.len()).step_by(1 + body.len() / 2000) {
        assert_eq!(scan(&[&body[..cut], &body[cut..]]), whole, "{} at {cut}", body.escape_ascii());
    }
    whole
}
