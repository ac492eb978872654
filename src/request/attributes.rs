//! A request's attribute values, each read at most once and only if a policy asks.
//!
//! Whatever takes time in a value's length is kept too, so a long value costs no more under a
//! thousand rules than under one.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;

use super::client_ip::{BadAddress, client_ip};
use super::value::{MAX_ITEMS, finished, stripped};
use super::view::Request;
use super::{basic_auth, pairs, property};
use crate::body::{BodyProblem, BodyValues};
use crate::canonical::{self, PathForm};
use crate::config::{Attribute, AttributeId, Config, Cost, Origin, PathTemplate, Source, Subject};
use crate::invariant::Required;

const HAS_CELL: &str = "every attribute has a place for its value";

/// Fails with the attribute that is not a number.
type ClientCost = Result<Option<Cost>, AttributeId>;

pub struct Attributes<'a> {
    pub config: &'a Config,
    request: &'a dyn Request,
    values: Vec<OnceCell<Option<Subject>>>,
    given: Vec<AttributeId>,
    unavailable: Vec<AttributeId>,
    /// Those that the body has not given: for a problem, or because it is still on its way.
    unread: Vec<(AttributeId, Option<BodyProblem>)>,
    ip: OnceCell<(Option<IpAddr>, Option<BadAddress>)>,
    target: OnceCell<Vec<u8>>,
    other_paths: OnceCell<Vec<(PathForm, Subject)>>,
    /// The form on which templates are tried first.
    path_form: PathForm,
    costs: RefCell<Vec<(AttributeId, ClientCost)>>,
    overlong: Cell<Option<&'a str>>,
}

impl<'a> Attributes<'a> {
    pub fn new(config: &'a Config, request: &'a dyn Request) -> Self {
        let mut attributes = Self {
            config,
            request,
            values: config.attributes.iter().map(|_| OnceCell::new()).collect(),
            given: Vec::new(),
            unavailable: Vec::new(),
            unread: Vec::new(),
            ip: OnceCell::new(),
            target: OnceCell::new(),
            other_paths: OnceCell::new(),
            path_form: PathForm::Clean,
            costs: RefCell::default(),
            overlong: Cell::default(),
        };
        for (id, items) in request.given_values() {
            attributes.give_items(*id, items.clone());
        }
        attributes
    }

    /// Sets a value that came from Redis or from an operator. Empty means absent.
    pub fn give(&mut self, id: AttributeId, value: &[u8]) {
        self.give_items(id, vec![value.to_vec()]);
    }

    pub fn give_items(&mut self, id: AttributeId, mut items: Vec<Vec<u8>>) {
        let Some(attribute) = self.config.attributes.get(id) else { return };
        items.retain(|item| !item.is_empty());
        let subject = match (&attribute.origin, items.first()) {
            (Origin::Ip, Some(value)) => {
                self.ip = (canonical::address(value), None).into();
                self.read(attribute)
            }
            (Origin::Method, Some(value)) => Some(Subject::new(value.to_ascii_uppercase())),
            (Origin::Host, Some(value)) => Some(Subject::new(canonical::host(value))),
            (Origin::Path, Some(value)) => {
                self.target = value.clone().into();
                self.read(attribute)
            }
            _ => self.finish(attribute, all_stripped(attribute, items)),
        };
        self.give_subject(id, subject);
    }

    pub fn give_subject(&mut self, id: AttributeId, subject: Option<Subject>) {
        if let Some(cell) = self.values.get_mut(id.index()).required(HAS_CELL) {
            *cell = subject.into();
            self.given.push(id);
        }
    }

    /// Sets a value from a body or a response, unless an earlier source has one.
    pub fn offer(&mut self, id: AttributeId, value: &[u8]) {
        if self.is_open(id) {
            self.give(id, value);
        }
    }

    fn is_open(&self, id: AttributeId) -> bool {
        self.subject(id).is_none() && self.request.given_values().iter().all(|(it, _)| *it != id)
    }

    /// Takes in the request's body, or with nothing, that it is on its way. Otherwise it has none.
    pub fn give_body(&mut self, body: Option<&BodyValues>) {
        self.forget_body();
        let table = &self.config.attributes;
        for (id, _) in table.iter().filter(|(_, attribute)| attribute.reads_request_body()) {
            match body.map(|body| body.get(id)) {
                _ if !self.is_open(id) => {}
                Some(Ok(value)) => self.give(id, value.unwrap_or_default()),
                Some(Err(BodyProblem::NoReader)) => self.mark_unavailable(id),
                Some(Err(problem)) => self.unread.push((id, Some(problem))),
                None => self.unread.push((id, None)),
            }
        }
    }

    /// For a body that was on its way, and will not be read.
    pub fn forget_body(&mut self) {
        self.unread.clear();
    }

    /// The first of these that the body has not given, with the problem if it never will.
    pub fn first_unread(&self, ids: &[AttributeId]) -> Option<(AttributeId, Option<BodyProblem>)> {
        self.unread.iter().find(|(id, _)| ids.contains(id)).copied()
    }

    /// So is a value whose field in Redis is named by an unread one.
    pub fn is_unread(&self, id: AttributeId) -> bool {
        !self.unread.is_empty()
            && self.config.attributes.chain(id).any(|id| self.first_unread(&[id]).is_some())
    }

    /// Makes absent what tells one endpoint from another, which leaves what tells who is asking.
    pub fn forget_endpoint(&mut self) {
        let table = &self.config.attributes;
        table
            .iter()
            .filter(|(id, _)| table.is_of_endpoint(*id))
            .for_each(|(id, _)| self.give(id, b""));
        self.other_paths = Vec::new().into();
    }

    pub fn is_given(&self, id: AttributeId) -> bool {
        self.given.contains(&id)
    }

    /// Notes that Redis, or for want of a reader the body, could not say whether there is a value. It reads as absent.
    pub fn mark_unavailable(&mut self, id: AttributeId) {
        self.unavailable.push(id);
    }

    /// So is a value whose field is named by an unavailable one.
    pub fn is_unavailable(&self, id: AttributeId) -> bool {
        !self.unavailable.is_empty()
            && self.config.attributes.chain(id).any(|id| self.unavailable.contains(&id))
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.ip.get_or_init(|| client_ip(&self.config.client_ip, self.request)).0
    }

    /// What a trusted proxy wrote in place of an address, if [`Attributes::ip`] has come upon that.
    pub fn bad_address(&self) -> Option<&BadAddress> {
        self.ip.get()?.1.as_ref()
    }

    /// Names an attribute that was read, and whose list was too long.
    pub fn overlong_list(&self) -> Option<String> {
        let name = self.overlong.get()?;
        Some(format!("`{name}` has more than {MAX_ITEMS} items, so it counts as absent"))
    }

    /// The path and query, as sent.
    fn target(&self) -> &[u8] {
        self.target.get_or_init(|| self.request.header(":path").unwrap_or_default())
    }

    /// The forms of the path that differ from the clean one, for servers that clean less.
    pub fn other_paths(&self) -> &[(PathForm, Subject)] {
        self.other_paths.get_or_init(|| {
            let clean = self.value(AttributeId::PATH);
            let forms = clean.map(|clean| canonical::other_paths(self.target(), clean));
            forms.into_iter().flatten().map(|(form, path)| (form, Subject::new(path))).collect()
        })
    }

    pub fn subject(&self, id: AttributeId) -> Option<&Subject> {
        let cell = self.values.get(id.index()).required(HAS_CELL)?;
        cell.get_or_init(|| self.read(self.config.attributes.get(id)?)).as_ref()
    }

    /// The value itself, even of a secret. Never empty.
    pub fn value(&self, id: AttributeId) -> Option<&[u8]> {
        self.subject(id).map(Subject::text)
    }

    /// The value in the form that may leave the process: for a secret, its digest.
    pub fn public_value(&self, id: AttributeId) -> Option<&[u8]> {
        let subject = self.subject(id)?;
        let is_secret = self.config.attributes.is_secret(id);
        Some(if is_secret { subject.digest().as_bytes() } else { subject.text() })
    }

    /// Reads all of the request that a policy can want for this attribute.
    pub fn prepare(&self, id: AttributeId) {
        let _ = (self.subject(id), self.cost(id));
    }

    /// The largest of the numbers that the client has sent.
    pub fn cost(&self, id: AttributeId) -> ClientCost {
        if let Some((_, known)) = self.costs.borrow().iter().find(|(it, _)| *it == id) {
            return *known;
        }
        // Proxies join repeated header lines with commas.
        let values = self.repeated_values(id);
        let mut costs = values.iter().flat_map(|value| value.split(|byte| *byte == b','));
        let cost = costs.try_fold(None, |largest: Option<Cost>, text| {
            Ok(largest.max(Some(Cost::from_client(text.trim_ascii()).ok_or(id)?)))
        });
        self.costs.borrow_mut().push((id, cost));
        cost
    }

    /// Every value of the first source that has one, where a client may have repeated it.
    fn repeated_values(&self, id: AttributeId) -> Vec<Vec<u8>> {
        match self.config.attributes.get(id) {
            Some(attribute @ Attribute { origin: Origin::Request(sources), .. })
                if !self.is_given(id) =>
            {
                let mut values = sources.iter().map(|source| self.all_from(attribute, source));
                let values = values.find(|values| !values.is_empty()).unwrap_or_default();
                match attribute.split {
                    // A list that is too long stays whole, and so is no number.
                    Some(_) => finished(attribute, values.clone())
                        .map_or(values, |it| item_texts(it.as_ref())),
                    None => values,
                }
            }
            _ => item_texts(self.subject(id)),
        }
    }

    fn read(&self, attribute: &'a Attribute) -> Option<Subject> {
        let text = match &attribute.origin {
            Origin::Ip => self.ip().map(|ip| ip.to_string().into_bytes()),
            Origin::Method => self.request.header(":method").map(|it| it.to_ascii_uppercase()),
            Origin::Host => self.request.header(":authority").map(|it| canonical::host(&it)),
            Origin::Path => (!self.target().is_empty()).then(|| canonical::path(self.target())),
            Origin::Route => self.request.route(),
            Origin::Request(sources) => {
                return sources.iter().find_map(|source| self.read_from(attribute, source));
            }
            Origin::Redis(_) | Origin::Status | Origin::Response(_) => None,
        };
        text.filter(|text| !text.is_empty()).map(Subject::new)
    }

    /// Of values that a client has repeated, the first. A list that is to be split takes them all,
    /// as it would if a proxy had joined them.
    fn read_from(&self, attribute: &'a Attribute, source: &Source) -> Option<Subject> {
        if let Source::Header(name) = source
            && attribute.split.is_none()
            && let Some(value) = Some(self.request.header(name)?)
                .filter(|line| !is_left_to_basic_auth(attribute, line))
                .and_then(|line| stripped(attribute, line))
        {
            return match attribute.lowercase {
                true => self.finish(attribute, vec![value]),
                false => Some(Subject::new(value)),
            };
        }
        let mut values = self.all_from(attribute, source);
        if source.is_set_by_client() && attribute.split.is_none() {
            values.truncate(1);
        }
        self.finish(attribute, values)
    }

    fn finish(&self, attribute: &'a Attribute, texts: Vec<Vec<u8>>) -> Option<Subject> {
        finished(attribute, texts).inspect_err(|_| self.overlong.set(Some(&attribute.name))).ok()?
    }

    fn all_from(&self, attribute: &Attribute, source: &Source) -> Vec<Vec<u8>> {
        let values = match source {
            Source::Claim { path, .. } | Source::Property(path) => {
                self.request.property(path).map(property::as_texts).unwrap_or_default()
            }
            Source::Path(templates) => Vec::from_iter(self.path_value(templates, &attribute.name)),
            Source::BasicAuth(part) => {
                let line = self.request.header("authorization");
                Vec::from_iter(line.and_then(|line| basic_auth::credential(&line, *part)))
            }
            Source::Header(name) => {
                let mut lines = self.request.header_lines(name);
                lines.retain(|line| !is_left_to_basic_auth(attribute, line));
                lines
            }
            Source::Cookie(name) => {
                pairs::cookie_values(&self.request.header_lines("cookie"), name)
            }
            Source::Query(name) => pairs::query_values(self.target(), name),
            // These come later, and are given.
            Source::Body(_)
            | Source::ResponseHeader(_)
            | Source::ResponseBody(_)
            | Source::Llm(_) => Vec::new(),
        };
        all_stripped(attribute, values)
    }

    /// By the first form of the path that a template fits, since a `match` holds on any form too.
    fn path_value(&self, templates: &[PathTemplate], name: &str) -> Option<Vec<u8>> {
        let clean = (PathForm::Clean, self.subject(AttributeId::PATH)?);
        let others = || self.other_paths().iter().map(|(form, path)| (*form, path));
        let preferred = others().filter(|(form, _)| *form == self.path_form);
        preferred.chain([clean]).chain(others()).find_map(|(form, path)| {
            templates.iter().find_map(|template| match template.fit(path, name)? {
                Some(index) => canonical::path_segment(self.target(), form, index),
                None => Some(template.written.clone().into()),
            })
        })
    }

    /// The request as servers that clean less read it, where templates then give other values. To
    /// some, `/a/1/x%2F..%2F..%2F2` is about `2`, and to others about `1`.
    pub fn other_readings(&self) -> Vec<Self> {
        let templated = || {
            let attributes = self.config.attributes.iter();
            attributes.filter(|(id, it)| it.has_templates() && !self.is_given(*id)).map(|it| it.0)
        };
        let mut readings = Vec::new();
        for (form, _) in self.other_paths() {
            let mut reading = Self::new(self.config, self.request);
            (reading.path_form, reading.unavailable) = (*form, self.unavailable.clone());
            if templated().any(|id| reading.value(id) != self.value(id)) {
                for id in self.given.iter().filter(|id| !reading.is_given(**id)).collect::<Vec<_>>()
                {
                    reading.give_subject(*id, Subject::list(item_texts(self.subject(*id))));
                }
                readings.push(reading);
            }
        }
        readings
    }
}

fn item_texts(subject: Option<&Subject>) -> Vec<Vec<u8>> {
    subject.into_iter().flat_map(Subject::items).map(|item| item.text().to_vec()).collect()
}

fn all_stripped(attribute: &Attribute, values: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    values.into_iter().filter_map(|value| stripped(attribute, value)).collect()
}

fn is_left_to_basic_auth(attribute: &Attribute, line: &[u8]) -> bool {
    attribute.sources().iter().any(|source| matches!(source, Source::BasicAuth(_)))
        && basic_auth::token(line).is_some()
}
