//! A request's attribute values, each read at most once and only if a policy asks.
//!
//! Whatever takes time in a value's length is kept too, so a long value costs no more under a
//! thousand rules than under one.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;

use super::client_ip::{BadAddress, client_ip};
use super::view::Request;
use super::{pairs, property};
use crate::canonical;
use crate::config::{Attribute, AttributeId, Config, Cost, Origin, Source, Subject};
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
    ip: OnceCell<(Option<IpAddr>, Option<BadAddress>)>,
    target: OnceCell<Vec<u8>>,
    other_paths: OnceCell<Vec<Subject>>,
    costs: RefCell<BTreeMap<AttributeId, ClientCost>>,
}

impl<'a> Attributes<'a> {
    pub fn new(config: &'a Config, request: &'a dyn Request) -> Self {
        let values = config.attributes.iter().map(|_| OnceCell::new()).collect();
        let (given, unavailable, ip, target, other_paths, costs) = Default::default();
        let mut attributes =
            Self { config, request, values, given, unavailable, ip, target, other_paths, costs };
        request.given_values().iter().for_each(|(id, value)| attributes.give(*id, value));
        attributes
    }

    /// Sets a value that came from Redis or from an operator. Empty means absent.
    pub fn give(&mut self, id: AttributeId, value: &[u8]) {
        let value = match id {
            _ if value.is_empty() => None,
            AttributeId::IP => {
                self.ip = (canonical::address(value), None).into();
                self.ip().map(|ip| ip.to_string().into_bytes())
            }
            AttributeId::METHOD => Some(value.to_ascii_uppercase()),
            AttributeId::HOST => Some(canonical::host(value)),
            AttributeId::PATH => {
                self.target = value.to_vec().into();
                Some(canonical::path(value))
            }
            _ => self.config.attributes.get(id).and_then(|it| stripped(it, value.to_vec())),
        };
        if let Some(cell) = self.values.get_mut(id.index()).required(HAS_CELL) {
            *cell = value.map(Subject::new).into();
            self.given.push(id);
        }
    }

    pub fn is_given(&self, id: AttributeId) -> bool {
        self.given.contains(&id)
    }

    /// Notes that Redis could not say whether there is a value. It reads as absent.
    pub fn mark_unavailable(&mut self, id: AttributeId) {
        self.unavailable.push(id);
    }

    pub fn is_unavailable(&self, id: AttributeId) -> bool {
        self.unavailable.contains(&id)
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.ip.get_or_init(|| client_ip(&self.config.client_ip, self.request)).0
    }

    /// What a trusted proxy wrote in place of an address, if [`Attributes::ip`] has come upon that.
    pub fn bad_address(&self) -> Option<&BadAddress> {
        self.ip.get()?.1.as_ref()
    }

    /// The path and query, as sent.
    fn target(&self) -> &[u8] {
        self.target.get_or_init(|| self.request.header(":path").unwrap_or_default())
    }

    /// The forms of the path that differ from the clean one, for servers that clean less.
    pub fn other_paths(&self) -> &[Subject] {
        self.other_paths.get_or_init(|| {
            let clean = self.value(AttributeId::PATH);
            let forms = clean.map(|clean| canonical::other_paths(self.target(), clean));
            forms.into_iter().flatten().map(Subject::new).collect()
        })
    }

    pub fn subject(&self, id: AttributeId) -> Option<&Subject> {
        let read = || self.read(self.config.attributes.get(id)?).filter(|value| !value.is_empty());
        let cell = self.values.get(id.index()).required(HAS_CELL)?;
        cell.get_or_init(|| read().map(Subject::new)).as_ref()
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

    /// The largest of the numbers that the client has sent.
    pub fn cost(&self, id: AttributeId) -> ClientCost {
        *self.costs.borrow_mut().entry(id).or_insert_with(|| {
            // Proxies join repeated header lines with commas.
            let values = self.repeated_values(id);
            let mut costs = values.iter().flat_map(|value| value.split(|byte| *byte == b','));
            costs.try_fold(None, |largest: Option<Cost>, text| {
                Ok(largest.max(Some(Cost::from_client(text.trim_ascii()).ok_or(id)?)))
            })
        })
    }

    /// Every value of the first source that has one, where a client may have repeated it.
    fn repeated_values(&self, id: AttributeId) -> Vec<Vec<u8>> {
        match self.config.attributes.get(id) {
            Some(attribute @ Attribute { origin: Origin::Request(sources), .. })
                if !self.is_given(id) =>
            {
                let mut values = sources.iter().map(|source| self.all_from(attribute, source));
                values.find(|values| !values.is_empty()).unwrap_or_default()
            }
            _ => self.value(id).map(<[u8]>::to_vec).into_iter().collect(),
        }
    }

    fn read(&self, attribute: &Attribute) -> Option<Vec<u8>> {
        match &attribute.origin {
            Origin::Ip => self.ip().map(|ip| ip.to_string().into_bytes()),
            Origin::Method => self.request.header(":method").map(|it| it.to_ascii_uppercase()),
            Origin::Host => self.request.header(":authority").map(|it| canonical::host(&it)),
            Origin::Path => (!self.target().is_empty()).then(|| canonical::path(self.target())),
            Origin::Route => self.request.route(),
            Origin::Request(sources) => {
                sources.iter().find_map(|source| self.first_from(attribute, source))
            }
            Origin::Redis(_) => None,
        }
    }

    fn first_from(&self, attribute: &Attribute, source: &Source) -> Option<Vec<u8>> {
        if let Source::Header(name) = source
            && let Some(value) = stripped(attribute, self.request.header(name)?)
        {
            return Some(value);
        }
        self.all_from(attribute, source).into_iter().next()
    }

    fn all_from(&self, attribute: &Attribute, source: &Source) -> Vec<Vec<u8>> {
        let values = match source {
            Source::Claim(path) | Source::Property(path) => {
                self.request.property(path).map(property::as_text).into_iter().collect()
            }
            Source::Header(name) => self.request.header_lines(name),
            Source::Cookie(name) => {
                pairs::cookie_values(&self.request.header_lines("cookie"), name)
            }
            Source::Query(name) => pairs::query_values(self.target(), name),
        };
        values.into_iter().filter_map(|value| stripped(attribute, value)).collect()
    }
}

/// Without the attribute's prefix, or nothing if that leaves nothing.
fn stripped(attribute: &Attribute, value: Vec<u8>) -> Option<Vec<u8>> {
    let rest = attribute.strip_prefix.as_ref().and_then(|prefix| {
        let (start, rest) = value.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then(|| rest.trim_ascii_start().to_vec())
    });
    Some(rest.unwrap_or(value)).filter(|value| !value.is_empty())
}
