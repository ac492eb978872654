//! What shadow policies ask of a request, from its arrival until it has been let through.

use crate::config::{PolicyId, RuleId};
use crate::policy::Demand;
use crate::request::{Attributes, Request, RequestCopy};
use crate::telemetry::describe_client;

#[derive(Default)]
pub struct Shadows {
    pub(super) demands: Vec<Demand>,
    /// The policies that need the body. Nothing waits for them, so when that is in, the request has
    /// gone on and only this copy can be read.
    pub(super) postponed: Option<(Vec<PolicyId>, RequestCopy<'static>)>,
    /// Who the client is, for the log. When a shadow's verdict comes, the request cannot be read.
    pub client: String,
    /// The rules whose segments that shows.
    rules: Vec<RuleId>,
}

impl Shadows {
    pub(super) fn new(
        demands: Vec<Demand>,
        postponed: Vec<PolicyId>,
        request: &dyn Request,
        attributes: &Attributes,
    ) -> Box<Self> {
        let config = attributes.config;
        let read_all =
            |all: &Attributes| config.attributes.iter().for_each(|(id, _)| _ = all.subject(id));
        let postponed = (!postponed.is_empty())
            .then(|| (postponed, RequestCopy::of(request, config, &read_all)));
        let mut shadows = Box::new(Self { postponed, ..Self::default() });
        shadows.add(demands, attributes);
        shadows
    }

    pub(super) fn add(&mut self, demands: Vec<Demand>, attributes: &Attributes) {
        if !demands.is_empty() {
            self.rules.extend(demands.iter().flat_map(Demand::rules));
            self.client = describe_client(attributes, &self.rules);
            self.demands.extend(demands);
        }
    }

    pub fn len(&self) -> usize {
        self.demands.len()
    }

    pub fn awaits_body(&self) -> bool {
        self.postponed.is_some()
    }
}
