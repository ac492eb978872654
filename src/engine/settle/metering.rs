//! What a request costs in the end, in its rules that have `settle`.

use std::rc::Rc;

use crate::body::{Fields, ResponseScan, UnknownUsage, tokens_in};
use crate::budget::Claim;
use crate::config::{AttributeId, Config, Origin, RuleId, Source};
use crate::engine::context::Context;
use crate::engine::contract::End;
use crate::engine::gather::Inputs;
use crate::money::Measure;
use crate::policy::{Plan, final_price, resolve_final_cost};
use crate::request::{Attributes, RequestCopy, Response};
use crate::telemetry::Incident;
use crate::time::Timestamp;

pub struct Metering {
    /// The rules whose final cost is not known yet.
    open: Vec<RuleId>,
    /// In the rules that are in neither list, the first cost stands.
    final_costs: Vec<(RuleId, u64)>,
    request: RequestCopy<'static>,
    /// When it was decided.
    time: Timestamp,
    /// The attributes that the rules read from the response's headers, and what those have given.
    wanted_headers: Vec<AttributeId>,
    headers: Vec<(AttributeId, Vec<u8>)>,
    scan: Option<ResponseScan>,
    /// The size of the request's body, which stands in for a prompt that was not read.
    uploaded: u64,
}

/// The sources of all that a rule's `settle` reads.
fn sources(rule: RuleId, config: &Config) -> impl Iterator<Item = (AttributeId, &Source)> {
    let ids = config.rule(rule).map_or(&[][..], |rule| &rule.settle_attributes);
    let attributes = ids.iter().filter_map(|id| Some((*id, config.attributes.get(*id)?)));
    attributes.flat_map(|(id, attribute)| attribute.sources().iter().map(move |it| (id, it)))
}

impl Metering {
    /// Nothing if the plan has no such rule. Under memory pressure, a shadow policy keeps its first cost.
    pub fn new(
        plan: &Plan,
        of_request: &Attributes,
        fields: &Rc<Fields>,
        Context { config, budget, .. }: &Context,
    ) -> Option<Box<Self>> {
        let checks = plan.shadows.iter().chain([&plan.enforced]).flat_map(|demand| &demand.checks);
        let mut open: Vec<_> = checks.map(|check| check.rule).collect();
        for policy in plan.postponed.iter().filter_map(|id| config.policy(*id)) {
            open.extend(config.rules_of(policy).map(|(id, _)| id));
        }
        let has_room = |id| !config.is_shadow(id) || budget.allows(Claim::Shadow);
        open.retain(|id| config.rule(*id).is_some_and(|it| it.settle.is_some()) && has_room(*id));
        open.first()?;
        let (mut wanted_headers, mut reads_body) = (Vec::new(), false);
        for (id, source) in open.iter().flat_map(|rule| sources(*rule, config)) {
            wanted_headers.extend(matches!(source, Source::ResponseHeader(_)).then_some(id));
            reads_body |= source.is_of_response_body();
        }
        let request = RequestCopy::of(of_request.request, config, &|attributes| {
            let rules = open.iter().filter_map(|rule| config.rule(*rule));
            rules.for_each(|rule| {
                rule.settle_attributes.iter().for_each(|id| _ = attributes.subject(*id))
            });
        });
        Some(Box::new(Self {
            open,
            final_costs: Vec::new(),
            request,
            time: of_request.time,
            wanted_headers,
            headers: Vec::new(),
            scan: reads_body.then(|| ResponseScan::new(fields.clone())),
            uploaded: 0,
        }))
    }

    pub fn open_rules(&self) -> impl Iterator<Item = RuleId> {
        self.open.iter().copied()
    }

    pub fn wants_body(&self) -> bool {
        self.scan.as_ref().is_some_and(ResponseScan::is_open)
    }

    pub fn on_headers(&mut self, response: &dyn Response, config: &Config) {
        for id in &self.wanted_headers {
            for source in config.attributes.get(*id).map_or(&[][..], |it| it.sources()) {
                if let Source::ResponseHeader(name) = source {
                    self.headers.extend(response.header(name).map(|value| (*id, value)));
                }
            }
        }
        self.scan.iter_mut().for_each(|scan| scan.on_headers(&|name| response.header(name)));
    }

    /// Returns whether it wants more.
    pub fn on_body(&mut self, chunk: &[u8]) -> bool {
        self.scan.iter_mut().for_each(|scan| scan.feed(chunk));
        self.wants_body()
    }

    /// A later filter can set a property at any time, as ext_proc does with a response's last chunk.
    pub fn on_end(&mut self, End { uploaded, request, .. }: End, config: &Config) {
        self.uploaded = self.uploaded.max(uploaded);
        let sources = self.open.iter().flat_map(|rule| sources(*rule, config));
        for path in sources.filter_map(|(_, source)| source.late_property()) {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            let value = request.map(|it| it.property(&path)).filter(|value| !value.is_empty());
            value.into_iter().for_each(|value| self.request.set_property(&path, value));
        }
    }

    pub fn final_costs(&self) -> &[(RuleId, u64)] {
        &self.final_costs
    }

    /// Works out each final cost that nothing can change any more.
    pub fn conclude(
        &mut self,
        status: Option<u16>,
        has_ended: bool,
        inputs: &Inputs,
        cx: &mut Context,
    ) {
        let Context { config, reporter, .. } = cx;
        let is_due = |rule: &mut RuleId| {
            let comes_late = |it: &Source| it.is_of_response_body() || it.late_property().is_some();
            has_ended || (status.is_some() && !sources(*rule, config).any(|it| comes_late(it.1)))
        };
        let due: Vec<_> = self.open.extract_if(.., is_due).collect();
        if due.is_empty() {
            return;
        }
        let scan = self.scan.take_if(|_| has_ended);
        let (attributes, usage) = self.attributes(&due, scan.as_ref(), status, inputs, config);
        if let Some((rule, is_estimated)) = usage {
            reporter.count(Incident::EstimatedUsage, is_estimated.unwrap_or(true).into());
            is_estimated.err().into_iter().for_each(|reason| reporter.unknown_usage(rule, reason));
        }
        let costs = final_costs(&due, &attributes);
        drop(attributes);
        self.final_costs.extend(costs);
    }

    /// The response's values and each rule's final cost, were the stream to end now.
    pub fn preview<'a>(
        &'a self,
        status: Option<u16>,
        inputs: &Inputs,
        config: &'a Config,
    ) -> (Attributes<'a>, Vec<(RuleId, u64)>) {
        let (attributes, _) =
            self.attributes(&self.open, self.scan.as_ref(), status, inputs, config);
        let costs = [final_costs(&self.open, &attributes), self.final_costs.clone()].concat();
        (attributes, costs)
    }

    /// With the first of these rules that needs the call's usage, if one does, and whether that is estimated.
    fn attributes<'a>(
        &'a self,
        rules: &[RuleId],
        scan: Option<&ResponseScan>,
        status: Option<u16>,
        inputs: &Inputs,
        config: &'a Config,
    ) -> (Attributes<'a>, Option<UsageNeed>) {
        let mut attributes = inputs.attributes(&self.request, config);
        attributes.time = self.time;
        if let Some(status) = status
            && let Some((id, _)) =
                config.attributes.iter().find(|it| matches!(it.1.origin, Origin::Status))
        {
            attributes.offer(id, itoa::Buffer::new().format(status).as_bytes());
        }
        self.headers.iter().for_each(|(id, value)| attributes.offer(*id, value));
        let Some(scan) = scan else { return (attributes, None) };
        scan.fields().for_each(|(id, value)| attributes.offer(id, value));
        // An attribute takes the usage only if its other sources have no value.
        let has_no_value = |rule: &&RuleId| {
            sources(**rule, config)
                .any(|(id, source)| source.is_llm_usage() && attributes.subject(id).is_none())
        };
        let Some(&rule) = rules.iter().find(has_no_value) else { return (attributes, None) };
        let usage = scan.usage(status, inputs.prompt().unwrap_or(tokens_in(self.uploaded)));
        if let Ok(usage) = usage {
            for (id, tokens) in scan.counts(usage) {
                attributes.offer(id, itoa::Buffer::new().format(tokens).as_bytes());
            }
            if let Some(prices) = &config.prices
                && let Some(price) = final_price(&usage, scan.model(), prices, &attributes)
            {
                attributes.offer(prices.cost, Measure::Money.of(price).number().as_bytes());
            }
        }
        (attributes, Some((rule, usage.map(|usage| usage.is_estimated))))
    }
}

type UsageNeed = (RuleId, Result<bool, UnknownUsage>);

fn final_costs(rules: &[RuleId], attributes: &Attributes) -> Vec<(RuleId, u64)> {
    let cost = |id| resolve_final_cost(attributes.config.rule(id)?.settle.as_ref()?, attributes);
    rules.iter().filter_map(|id| Some((*id, cost(*id)?))).collect()
}
