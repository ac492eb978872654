//! A request's attribute values, each read at most once and only if a policy asks.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use super::client_ip::client_ip;
use super::view::Request;
use super::{pairs, property};
use crate::canonical;
use crate::config::{Attribute, AttributeId, Config, Origin, Source};
use crate::invariant::Required;

const HAS_CELL: &str = "every attribute has a place for its value";

pub struct Attributes<'a> {
    pub config: &'a Config,
    request: &'a dyn Request,
    values: Vec<OnceCell<Option<Vec<u8>>>>,
    given: Vec<AttributeId>,
    ip: OnceCell<Option<IpAddr>>,
    target: OnceCell<Vec<u8>>,
}

impl<'a> Attributes<'a> {
    pub fn new(config: &'a Config, request: &'a dyn Request) -> Self {
        let values = config.attributes.iter().map(|_| OnceCell::new()).collect();
        let (ip, target) = (OnceCell::new(), OnceCell::new());
        let mut attributes = Self { config, request, values, given: Vec::new(), ip, target };
        request.given_values().iter().for_each(|(id, value)| attributes.give(*id, value));
        attributes
    }

    /// Sets a value that came from Redis or from an operator. Empty means absent.
    pub fn give(&mut self, id: AttributeId, value: &[u8]) {
        let value = match id {
            _ if value.is_empty() => None,
            AttributeId::IP => {
                self.ip = canonical::address(value).into();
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
            *cell = value.into();
            self.given.push(id);
        }
    }

    pub fn is_given(&self, id: AttributeId) -> bool {
        self.given.contains(&id)
    }

    pub fn ip(&self) -> Option<IpAddr> {
        *self.ip.get_or_init(|| client_ip(&self.config.client_ip, self.request))
    }

    /// The path and query, as sent.
    pub fn target(&self) -> &[u8] {
        self.target.get_or_init(|| self.request.header(":path").unwrap_or_default())
    }

    /// The value itself, even of a secret. Never empty.
    pub fn value(&self, id: AttributeId) -> Option<&[u8]> {
        let read = || self.read(self.config.attributes.get(id)?).filter(|value| !value.is_empty());
        self.values.get(id.index()).required(HAS_CELL)?.get_or_init(read).as_deref()
    }

    /// The value in the form that may leave the process: for a secret, its digest.
    pub fn public_value(&self, id: AttributeId) -> Option<Cow<'_, [u8]>> {
        let value = self.value(id)?;
        Some(match self.config.attributes.is_secret(id) {
            true => canonical::digest(value).into_bytes().into(),
            false => value.into(),
        })
    }

    /// Every value of the first source that has one, where a client may have repeated it.
    pub fn repeated_values(&self, id: AttributeId) -> Vec<Vec<u8>> {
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
