//! Named values, and where they come from.

use std::cell::Cell;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::ids::EntryId;
use crate::config::patterns::Listed;
use crate::config::patterns::paths::PathTemplates;
use crate::invariant::Required;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttributeId(usize);

impl AttributeId {
    pub const IP: Self = Self(0);
    pub const METHOD: Self = Self(1);
    pub const HOST: Self = Self(2);
    pub const PATH: Self = Self(3);

    /// The attribute's place in [`AttributeTable::iter`].
    pub fn index(self) -> usize {
        self.0
    }

    /// Adds those of `more` that `known` lacks.
    pub fn add_new(known: &mut Vec<Self>, more: &[Self]) {
        for id in more {
            if !known.contains(id) {
                known.push(*id);
            }
        }
    }
}

#[derive(Debug)]
pub struct Attribute {
    pub name: String,
    pub origin: Origin,
    pub strip_prefix: Option<String>,
    pub split: Option<String>,
    pub lowercase: bool,
    pub secrecy: Secrecy,
}

/// Where an attribute's digest takes the place of its value. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Secrecy {
    Shown,
    /// In keys, logs and output. This is for a whole path or query, of which a part can be a secret.
    HoldsSecret,
    /// Also among the values that the policy lists.
    Credential,
    /// By `secret: true`. Also as the field of a lookup.
    Declared,
}

impl Attribute {
    fn built_in(name: &str, origin: Origin) -> Self {
        let (name, strip_prefix, split) = (name.to_owned(), None, None);
        Self { name, origin, strip_prefix, split, lowercase: false, secrecy: Secrecy::Shown }
    }

    /// In the order in which they are tried. None, unless it comes from the request or the response.
    pub fn sources(&self) -> &[Source] {
        if let Origin::Request(all) | Origin::Response(all) = &self.origin { all } else { &[] }
    }

    pub fn reads_request_body(&self) -> bool {
        let reads = |it: &Source| matches!(it, Source::Body(_) | Source::Llm(_));
        !self.is_of_response() && self.sources().iter().any(reads)
    }

    pub fn is_declared(&self) -> bool {
        matches!(self.origin, Origin::Request(_) | Origin::Response(_) | Origin::Redis(_))
            && !self.name.contains('.')
    }

    pub fn is_model(&self) -> bool {
        self.sources().iter().any(|it| matches!(it, Source::Llm(LlmValue::Model)))
    }

    /// Whether only `settle` can read it.
    pub fn is_of_response(&self) -> bool {
        matches!(self.origin, Origin::Status | Origin::Response(_))
    }

    /// Whether its value is the upstream's or a filter's report, and never the client's.
    pub fn is_from_upstream(&self) -> bool {
        let sources = self.sources();
        self.is_of_response()
            || (!sources.is_empty() && sources.iter().all(|it| it.late_property().is_some()))
    }

    pub fn can_be_list(&self) -> bool {
        self.split.is_some() || self.sources().iter().any(Source::is_verified)
    }
}

#[derive(Debug)]
pub enum Origin {
    Ip,
    Method,
    Host,
    Path,
    Route,
    Status,
    Request(Vec<Source>),
    Response(Vec<Source>),
    Redis(RedisValue),
}

#[derive(Debug)]
pub enum Source {
    Claim {
        /// The provider's `payload_in_metadata`. Unset for any provider.
        metadata_key: Option<String>,
        /// The names on the way to the claim.
        path: Vec<String>,
        /// Whether the policy has its name alone, and not in a list.
        is_bare: bool,
    },
    Property(Vec<String>),
    Path(PathTemplates),
    BasicAuth(Credential),
    Header(String),
    Cookie(String),
    Query(String),
    /// The names on the way to a field.
    Body(Vec<String>),
    ResponseHeader(String),
    ResponseBody(Vec<String>),
    Llm(LlmValue),
}

/// The model of an LLM call, or a number of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LlmValue {
    /// From the request's body, or from its path as Gemini, Azure and Bedrock write it.
    Model,
    /// A guess at the prompt.
    Prompt,
    /// A guess at the prompt, plus the request's own cap on output.
    Estimate,
    /// What the response reports for the prompt.
    Input,
    /// The same, less what was read from the provider's cache.
    UncachedInput,
    /// What it reports for the answer.
    Output,
    /// What it reports for the prompt and the answer.
    Total,
    /// The price of what it reports, in dollars. Only a rule's own pricing reads it.
    #[serde(skip)]
    Cost,
}

impl LlmValue {
    pub const MODEL_FIELD: &str = "model";
}

/// A part of a Basic Authorization header.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    User,
    Password,
}

impl Source {
    pub fn is_set_by_client(&self) -> bool {
        !self.is_verified() && !self.is_of_response()
    }

    /// Whether Envoy vouches for it.
    pub fn is_verified(&self) -> bool {
        matches!(self, Self::Claim { .. } | Self::Property(_))
    }

    /// The path of a property that later filters, or the response, can still set.
    pub fn late_property(&self) -> Option<&[String]> {
        const FIXED: [&str; 4] = ["connection", "destination", "request", "source"];
        let Self::Property(path) = self else { return None };
        path.first().filter(|root| !FIXED.contains(&root.as_str())).map(|_| path.as_slice())
    }

    pub fn is_of_response(&self) -> bool {
        matches!(self, Self::ResponseHeader(_)) || self.is_of_response_body()
    }

    pub fn is_of_response_body(&self) -> bool {
        matches!(self, Self::ResponseBody(_)) || self.is_llm_usage()
    }

    pub fn is_llm_usage(&self) -> bool {
        use LlmValue::{Cost, Input, Output, Total, UncachedInput};
        matches!(self, Self::Llm(Input | UncachedInput | Output | Total | Cost))
    }
}

#[derive(Debug)]
pub struct RedisValue {
    pub key: Rc<str>,
    /// Set for a hash.
    pub field_from: Option<AttributeId>,
    pub cache: Millis,
}

/// The built-in attributes, the declared ones, and `status`. Each comes after the one that names its field.
#[derive(Debug, Default)]
pub struct AttributeTable {
    attributes: Vec<Attribute>,
    /// What the document lists for each.
    listed: Vec<Rc<Listed>>,
    /// Stands in for that of an attribute which is not in the table.
    nothing_listed: Rc<Listed>,
    next_entry: Cell<EntryId>,
    /// Whether listed values are also kept as they were written, which only the command needs.
    pub(in crate::config) keeps_written: bool,
}

impl AttributeTable {
    pub(in crate::config) fn built_in(keeps_written: bool) -> Self {
        let built_in = [
            ("ip", Origin::Ip),
            ("method", Origin::Method),
            ("host", Origin::Host),
            ("path", Origin::Path),
            ("route", Origin::Route),
        ];
        let mut table = Self { keeps_written, ..Self::default() };
        for (name, origin) in built_in {
            table.push(Attribute::built_in(name, origin));
        }
        table
    }

    /// After the declared ones, since a policy may have an attribute of its own by this name.
    pub(in crate::config) fn add_status(&mut self) {
        if self.find("status").is_err() {
            self.push(Attribute::built_in("status", Origin::Status));
        }
    }

    /// The declared attribute that is just this value, or else a new one. Its dot keeps that one's name
    /// apart from all that can be declared.
    pub(in crate::config) fn find_or_add(&mut self, value: LlmValue) -> AttributeId {
        self.find_llm(value).unwrap_or_else(|| {
            let sources = vec![Source::Llm(value)];
            self.push(match value {
                LlmValue::Model => Attribute::built_in("llm.model", Origin::Request(sources)),
                LlmValue::Prompt => Attribute::built_in("llm.prompt", Origin::Request(sources)),
                LlmValue::Estimate => Attribute::built_in("llm.estimate", Origin::Request(sources)),
                _ => Attribute::built_in("llm.cost", Origin::Response(sources)),
            });
            AttributeId(self.attributes.len() - 1)
        })
    }

    /// An attribute that is this value, and has no other source.
    pub fn find_llm(&self, value: LlmValue) -> Option<AttributeId> {
        self.attributes
            .iter()
            .position(|it| {
                matches!(it.sources(), [Source::Llm(its)] if *its == value)
                    && it.secrecy == Secrecy::Shown
                    && it.split.is_none()
            })
            .map(AttributeId)
    }

    pub(in crate::config) fn hide_path(&mut self) {
        if let Some(path) = self.attributes.get_mut(AttributeId::PATH.0) {
            path.secrecy = Secrecy::HoldsSecret;
        }
    }

    pub(in crate::config) fn push(&mut self, attribute: Attribute) {
        self.listed.push(Rc::new(Listed::new(attribute.secrecy >= Secrecy::Credential)));
        self.attributes.push(attribute);
    }

    pub fn listed(&self, id: AttributeId) -> &Rc<Listed> {
        let listed = self.listed.get(id.0).required("an attribute's id is in the table");
        listed.unwrap_or(&self.nothing_listed)
    }

    pub(in crate::config) fn new_entry(&self) -> EntryId {
        self.next_entry.replace(self.next_entry.get().plus(1))
    }

    /// Must follow the last listed value, and come before the first lookup.
    pub(in crate::config) fn finish(&self) {
        self.listed.iter().for_each(|listed| listed.finish());
    }

    /// An attribute, then the one that names its field in Redis, and so on.
    pub fn chain(&self, id: AttributeId) -> impl Iterator<Item = AttributeId> {
        std::iter::successors(Some(id), |id| self.redis_value(*id)?.field_from)
    }

    /// Whether its value says what is asked for, and not who asks.
    pub fn is_of_endpoint(&self, id: AttributeId) -> bool {
        self.chain(id).filter_map(|id| self.get(id)).any(|attribute| match &attribute.origin {
            Origin::Method | Origin::Path | Origin::Route => true,
            Origin::Request(sources) => sources.iter().all(|it| matches!(it, Source::Path(_))),
            _ => false,
        })
    }

    /// Whether its value can depend on the request's body.
    pub fn is_of_body(&self, id: AttributeId) -> bool {
        self.chain(id).filter_map(|id| self.get(id)).any(Attribute::reads_request_body)
    }

    pub fn get(&self, id: AttributeId) -> Option<&Attribute> {
        self.attributes.get(id.0).required("an attribute's id is in the table")
    }

    pub fn name(&self, id: AttributeId) -> &str {
        self.get(id).map_or("unknown", |attribute| &attribute.name)
    }

    pub fn secrecy(&self, id: AttributeId) -> Secrecy {
        self.get(id).map_or(Secrecy::Declared, |attribute| attribute.secrecy)
    }

    /// Whether keys, logs and output have only its digest.
    pub fn is_secret(&self, id: AttributeId) -> bool {
        self.secrecy(id) > Secrecy::Shown
    }

    /// Whether it is a secret although the policy does not say so.
    pub fn is_hidden_by_default(&self, id: AttributeId) -> bool {
        self.is_secret(id) && self.secrecy(id) < Secrecy::Declared
    }

    /// Whether the values that the policy lists for it have become digests.
    pub(in crate::config) fn lists_digests(&self, id: AttributeId) -> bool {
        self.secrecy(id) >= Secrecy::Credential
    }

    pub fn redis_value(&self, id: AttributeId) -> Option<&RedisValue> {
        match &self.get(id)?.origin {
            Origin::Redis(value) => Some(value),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (AttributeId, &Attribute)> {
        self.attributes.iter().enumerate().map(|(index, attribute)| (AttributeId(index), attribute))
    }

    /// For anything that is worked out before a request is let through.
    pub(in crate::config) fn find_of_request(
        &self,
        name: &str,
    ) -> std::result::Result<AttributeId, String> {
        let id = self.find(name)?;
        match self.get(id).is_some_and(Attribute::is_of_response) {
            true => Err(format!("`{name}` comes with the response, so only `settle` can use it")),
            false => Ok(id),
        }
    }

    pub fn find(&self, name: &str) -> std::result::Result<AttributeId, String> {
        self.attributes.iter().position(|known| known.name == name).map(AttributeId).ok_or_else(
            || {
                let names = self.attributes.iter().map(|known| known.name.as_str());
                let known: Vec<_> = names.filter(|name| !name.contains('.')).collect();
                format!(
                    "unknown attribute `{name}`; declare it under `attributes`, or use one of: {}",
                    known.join(", ")
                )
            },
        )
    }
}
