//! Path patterns in which `{name}` stands for one segment.
//!
//! The `*`s cut a template into pieces. The first must fit the path's start and the last its end.
//! Each piece between them takes the first place that fits, which leaves the most room for the rest.

use super::subject::Subject;

#[derive(Debug)]
pub(in crate::config) enum Token {
    Text(Vec<u8>),
    Parameter(Vec<u8>),
}

#[derive(Debug)]
pub struct Template {
    /// What the `*`s cut it into.
    pub(in crate::config) pieces: Vec<Vec<Token>>,
}

/// The name in a segment such as `{id}`.
pub fn parameter(segment: &[u8]) -> Option<&[u8]> {
    let name = segment.strip_prefix(b"{")?.strip_suffix(b"}")?;
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    (!name.is_empty() && name.iter().all(is_plain)).then_some(name)
}

impl Template {
    pub fn new(pattern: &[u8]) -> Self {
        let (mut pieces, mut piece, mut text) = (Vec::new(), Vec::new(), Vec::new());
        for segment in pattern.split_inclusive(|byte| *byte == b'/') {
            let mut rest = segment;
            if let Some(name) = parameter(segment.strip_suffix(b"/").unwrap_or(segment)) {
                piece.push(Token::Text(std::mem::take(&mut text)));
                piece.push(Token::Parameter(name.to_vec()));
                rest = segment.get(name.len() + 2..).unwrap_or_default();
            }
            for byte in rest {
                if *byte == b'*' {
                    piece.push(Token::Text(std::mem::take(&mut text)));
                    pieces.push(std::mem::take(&mut piece));
                } else {
                    text.push(*byte);
                }
            }
        }
        piece.push(Token::Text(text));
        pieces.push(piece);
        Self { pieces }
    }

    /// A pattern in which braces are plain text.
    pub fn plain(pattern: &[u8]) -> Self {
        let pieces = pattern.split(|byte| *byte == b'*');
        Self { pieces: pieces.map(|text| vec![Token::Text(text.to_vec())]).collect() }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().flatten().filter_map(|token| match token {
            Token::Parameter(name) => Some(name.as_slice()),
            Token::Text(_) => None,
        })
    }

    /// Nothing unless the path fits. Then, which of its segments is `{wanted}`, if there is one.
    pub fn fit(&self, path: &Subject, wanted: &str) -> Option<Option<usize>> {
        let mut walk = Walk { path, wanted, segment: None };
        let (first, rest) = self.pieces.split_first()?;
        let mut at = walk.forwards(first, 0)?;
        let Some((last, inner)) = rest.split_last() else {
            return (at == path.text().len()).then_some(walk.segment);
        };
        let end = walk.backwards(last)?;
        for piece in inner {
            at = (at..=end).find_map(|start| walk.forwards(piece, start))?;
        }
        (at <= end).then_some(walk.segment)
    }
}

struct Walk<'a> {
    path: &'a Subject,
    wanted: &'a str,
    segment: Option<usize>,
}

impl Walk<'_> {
    /// Where the piece ends if it starts here.
    fn forwards(&mut self, piece: &[Token], start: usize) -> Option<usize> {
        piece.iter().try_fold(start, |at, token| match token {
            Token::Text(text) => {
                self.path.text().get(at..)?.starts_with(text).then_some(at + text.len())
            }
            Token::Parameter(name) => self.take_segment(name, at).map(|(_, end)| end),
        })
    }

    /// Where the piece starts if it ends with the path.
    fn backwards(&mut self, piece: &[Token]) -> Option<usize> {
        piece.iter().try_rfold(self.path.text().len(), |at, token| match token {
            Token::Text(text) => self.path.text().get(..at)?.strip_suffix(&**text).map(<[_]>::len),
            Token::Parameter(name) => self.take_segment(name, at).map(|(start, _)| start),
        })
    }

    /// The bounds of the segment that starts or ends here, unless it is empty.
    fn take_segment(&mut self, name: &[u8], at: usize) -> Option<(usize, usize)> {
        let slashes = self.path.slashes();
        let index = slashes.partition_point(|slash| *slash < at).checked_sub(1)?;
        let start = slashes.get(index)? + 1;
        let end = slashes.get(index + 1).copied().unwrap_or(self.path.text().len());
        if name.eq_ignore_ascii_case(self.wanted.as_bytes()) {
            self.segment = Some(index);
        }
        (start < end).then_some((start, end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(1500))]

        #[test]
        fn a_template_fits_what_a_regex_does(pattern in "[*]?(/(a|b|[*]|a[*]|[{]x[}]|[{]x[}])){1,4}", path in "(/(a|b|ab|)){1,5}") {
            let regex = format!("^{}$", pattern.replace('*', ".*").replace("{x}", "[^/]+"));
            let fit = Template::new(pattern.as_bytes()).fit(&Subject::new(path.clone().into()), "x");
            assert_eq!(fit.is_some(), regex::Regex::new(&regex).unwrap().is_match(&path));
            assert!(fit.is_none_or(|segment| segment.is_some() == pattern.contains('x')));
        }
    }
}
