//! A read-only view of a request.

use crate::config::AttributeId;
use crate::order::sort;

/// The lines of a header, in order.
#[derive(Default)]
pub struct HeaderLines {
    pub exact: Vec<Vec<u8>>,
    /// Those whose name has `_` for a `-`, or the other way round. To CGI, WSGI, Rack and PHP they
    /// are the same header.
    pub alike: Vec<Vec<u8>>,
}

impl HeaderLines {
    /// From the names and values of all headers.
    pub fn among<'a>(headers: impl IntoIterator<Item = [&'a [u8]; 2]>, wanted: &str) -> Self {
        let hyphenated = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
        let (mut lines, wanted) = (Self::default(), wanted.as_bytes());
        for [name, value] in headers.into_iter().filter(|[name, _]| name.len() == wanted.len()) {
            if name == wanted {
                lines.exact.push(value.to_vec());
            } else if name.iter().map(hyphenated).eq(wanted.iter().map(hyphenated)) {
                lines.alike.push(value.to_vec());
            }
        }
        lines
    }
}

/// A list's item, or an object's member as `name=value`. Envoy gives members in any order, so what is
/// nested is sorted.
pub fn property_item(parts: [Vec<Vec<u8>>; 2]) -> Vec<u8> {
    let [name, value] = parts.map(|mut items| {
        sort(&mut items);
        items.join(&b',')
    });
    if value.is_empty() { name } else { [name, value].join(&b'=') }
}

/// An attribute's value, in place of its sources.
#[derive(Clone)]
pub enum Known {
    /// One value, or the items of a list, as a request has them. None at all means that the attribute
    /// is absent.
    Items(Vec<Vec<u8>>),
    /// The same as they are counted, which nothing strips, splits or folds again.
    Exact(Vec<Vec<u8>>),
    /// The SHA-256 in hex of a value or a list, or the start of that.
    Digest { digits: String, is_list: bool },
}

/// What is known of a request: by Envoy, by a command line, or by a line of an access log.
pub trait Request {
    /// The first line of a header. Names are in lower case, and include `:path` and the like.
    fn header(&self, name: &str) -> Option<Vec<u8>>;

    /// This costs more than [`Request::header`].
    fn header_lines(&self, name: &str) -> HeaderLines;

    /// Envoy's downstream remote address, with or without a port. It can come from a header.
    fn remote_address(&self) -> Option<Vec<u8>>;

    fn route(&self) -> Option<Vec<u8>>;

    /// One of Envoy's attributes as text: the items of a list or an object, or else its one value. Empty if it
    /// is absent.
    fn property(&self, _path: &[&str]) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// The keys that a filter has set in the request's dynamic metadata.
    fn metadata_keys(&self, _filter: &str) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Whether Envoy's connection manager has already edited the headers.
    fn is_inside_envoy(&self) -> bool;

    /// Values that take the place of their attributes' sources, as `--attr` gives them.
    fn given_values(&self) -> &[(AttributeId, Known)] {
        &[]
    }
}
