//! From an attribute's sources to the values that it can have.

use super::candidates::Candidates;
use super::pairs::{self, Found};
use super::value::{Overlong, finished, stripped, whole};
use super::view::Request;
use super::{authorization, basic_auth, claims, model, tunnel};
use crate::canonical::{self, PathForm};
use crate::config::{Attribute, LlmValue, PathTemplates, PathValue, Source, Subject};

/// The request's path, which is worked out only if a source needs it.
pub trait Target {
    /// With the query, as sent.
    fn target(&self) -> &[u8];
    /// The clean form first.
    fn forms(&self) -> Vec<(PathForm, &Subject)>;
}

type PathReader<'a> = &'a dyn Fn(PathForm, &Subject) -> Option<Vec<u8>>;

/// Gathers the values of one attribute.
pub struct Collector<'a> {
    attribute: &'a Attribute,
    pub candidates: Candidates,
    /// Whether a claim or a property was left out for its number of items.
    pub has_overlong: bool,
}

impl<'a> Collector<'a> {
    /// Reads every source but the body. One that Envoy vouches for wins over all that follow it.
    pub fn new(attribute: &'a Attribute, request: &dyn Request, target: &dyn Target) -> Self {
        let mut this = Self { attribute, candidates: Candidates::default(), has_overlong: false };
        let (mut lookalikes, mut signers) = (Vec::new(), Vec::new());
        for source in attribute.sources() {
            match source {
                Source::Claim { metadata_key, path, .. } => {
                    this.add_verified(claims::claims(request, metadata_key.as_deref(), path))
                }
                Source::Property(path) => {
                    let path: Vec<_> = path.iter().map(String::as_str).collect();
                    this.add_verified(vec![tunnel::property(request, &path)])
                }
                Source::Path(templates) => this.add_segments(templates, target),
                Source::BasicAuth(part) => {
                    let lines = request.header_lines("authorization").exact;
                    for line in lines.iter().flat_map(|line| authorization::joined_lines(line)) {
                        match basic_auth::credential(line, *part) {
                            Ok(credential) => this.add_each(Vec::from_iter(credential), false),
                            Err(basic_auth::Unclear) => this.candidates.is_unclear = true,
                        }
                    }
                }
                Source::Header(name) => {
                    let lines = request.header_lines(name);
                    lookalikes.extend(lines.alike);
                    match name.as_str() {
                        "authorization" => this.add_credentials(lines.exact, &mut signers),
                        _ => this.add_each(lines.exact, false),
                    }
                }
                Source::Cookie(name) => {
                    let lines = request.header_lines("cookie").exact;
                    this.add_pairs(pairs::cookie_values(&lines, name), true)
                }
                Source::Query(name) => {
                    this.add_pairs(pairs::query_values(target.target(), name), false)
                }
                Source::Llm(LlmValue::Model) => this.add_from_path(target, &|form, _| {
                    model::in_path(&canonical::path_segments(target.target(), form))
                }),
                Source::Body(_)
                | Source::ResponseHeader(_)
                | Source::ResponseBody(_)
                | Source::Llm(_) => {}
            }
            if this.candidates.is_final {
                return this;
            }
        }
        // Many clients can share one AWS account, and name themselves by a key beside its signature.
        if this.candidates.count() == 0 {
            this.add_each(signers, false);
        }
        // Authentication replaces only the header's own spelling. So to count under a lookalike
        // would let anybody spend from another's counter.
        for line in lookalikes {
            let value = this.value_of(vec![line]).ok().flatten();
            this.candidates.is_unclear |= value.is_some() && !this.candidates.has(value.as_ref());
        }
        // An estimate is no value that the client gave, so it only stands in for a missing one.
        let is_field = |it: &Source| matches!(it, Source::Body(_) | Source::Llm(LlmValue::Model));
        let reads_field = attribute.sources().iter().any(is_field);
        this.candidates.is_final = this.candidates.count() > 0 && !reads_field;
        this
    }

    fn value_of(&self, texts: Vec<Vec<u8>>) -> Result<Option<Subject>, Overlong> {
        finished(self.attribute, texts.into_iter().filter_map(|it| stripped(self.attribute, it)))
    }

    fn add_verified(&mut self, values: Vec<Vec<Vec<u8>>>) {
        for items in values {
            match self.value_of(items) {
                Ok(None) => {}
                Ok(value) => self.candidates.add(value, false),
                Err(Overlong) => self.has_overlong = true,
            }
        }
        self.candidates.is_final = self.candidates.count() > 0;
    }

    /// The values of one source. A list that is to be split takes them all, as it would if a proxy
    /// had joined them.
    fn add_each(&mut self, texts: Vec<Vec<u8>>, is_incidental: bool) {
        let (mut has_value, mut has_empty) = (false, false);
        let (attribute, list) = (self.attribute, |texts| self.value_of(texts));
        let (list, texts) = match attribute.split {
            Some(_) => (Some(list(texts)), Vec::new()),
            None => (None, texts),
        };
        let mut add = |value| match value {
            Ok(None) => has_empty = true,
            Ok(value) => {
                self.candidates.add(value, is_incidental);
                has_value = true;
            }
            Err(Overlong) => self.candidates.is_unclear = true,
        };
        list.into_iter().for_each(&mut add);
        texts.into_iter().for_each(|text| add(Ok(whole(attribute, text))));
        // To a server that takes the empty one, there is none.
        if has_value && has_empty {
            self.candidates.add(None, is_incidental);
        }
    }

    fn add_pairs(&mut self, Found { plain, to_some }: Found, is_incidental: bool) {
        self.add_each(plain, is_incidental);
        if !to_some.is_empty() {
            if self.candidates.count() == 0 {
                self.candidates.add(None, false);
            }
            self.add_each(to_some, true);
        }
    }

    /// A signature is new for each request, so where a token is wanted, its key goes to `signers`.
    fn add_credentials(&mut self, lines: Vec<Vec<u8>>, signers: &mut Vec<Vec<u8>>) {
        let has_basic_auth =
            self.attribute.sources().iter().any(|source| matches!(source, Source::BasicAuth(_)));
        let prefix = self.attribute.strip_prefix.as_deref().and_then(|it| it.split(' ').next());
        let scheme = prefix.filter(|it| it.ends_with(char::is_alphanumeric)).map(str::as_bytes);
        for line in &lines {
            let mut parts = authorization::joined_lines(line);
            parts.dedup();
            if let ([signature], Some(_)) = (parts.as_slice(), scheme)
                && let Some(key) = authorization::aws_access_key(signature)
            {
                signers.push(key.to_vec());
                continue;
            }
            // A server may also take it whole, as it does a token that has a comma.
            let is_joined = parts.len() > 1;
            for part in is_joined.then_some(line.as_slice()).into_iter().chain(parts) {
                if !has_basic_auth || basic_auth::token(part).is_none() {
                    self.add_each(vec![part.to_vec()], is_joined);
                    let others = authorization::respellings(part, scheme);
                    self.candidates.is_unclear |= others.is_none();
                    for other in others.into_iter().flatten() {
                        self.add_each(vec![other], true);
                    }
                }
            }
        }
    }

    pub fn add_from_body(&mut self, value: &[u8]) {
        let value =
            if self.attribute.is_model() { model::without_collection(value) } else { value };
        self.add_each(vec![value.to_vec()], false);
    }

    fn add_segments(&mut self, templates: &PathTemplates, target: &dyn Target) {
        let name = &self.attribute.name;
        self.add_from_path(target, &|form, path| {
            templates.values(path, name).find_map(|value| match value {
                PathValue::Segment(index) => canonical::path_segment(target.target(), form, index),
                PathValue::Template(written) => Some(written.into()),
            })
        });
    }

    /// To some servers `/a/1/x%2F..%2F..%2F2` is about `2`, and to others about `1`.
    fn add_from_path(&mut self, target: &dyn Target, value_in: PathReader) {
        let values = target.forms().into_iter().filter_map(|(form, path)| value_in(form, path));
        for (index, value) in values.enumerate() {
            self.add_each(vec![value], index > 0);
        }
    }
}
