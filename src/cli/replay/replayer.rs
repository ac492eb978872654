//! Plays a log's requests to the engine, and adds up what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::line::Logged;
use super::report::{Held, Report, RuleTally, Unreadable};
use super::timeline::Timeline;
use super::top_clients::TopClients;
use crate::algorithm::MAX_COUNT;
use crate::body::Usage;
use crate::cli::playback::{Answered, Headers, Observer, Playback, Response};
use crate::config::{AttributeId, Config, LlmValue, Origin, Rule, RuleId, digits};
use crate::engine::Pass;
use crate::id::StreamId;
use crate::money::Measure;
use crate::policy::final_price;
use crate::reply::LocalReply;
use crate::request::Attributes;
use crate::verdict::{Decision, Verdict};

pub struct Replayer {
    config: Rc<Config>,
    playback: Playback<Tallies>,
    /// Only a limit in flight makes it matter how long a stream lasts.
    needs_durations: bool,
    has_seen_duration: bool,
    /// The attributes that rules read, and that no line has had so far.
    unseen: BTreeSet<AttributeId>,
    late_lines: u64,
}

#[derive(Default)]
struct Tallies {
    rules: BTreeMap<RuleId, RuleTally>,
    most_refused: TopClients,
    tenants: TopClients,
    timeline: Timeline,
    held: Held,
}

impl Observer for Tallies {
    fn on_verdict(&mut self, _: Option<StreamId>, verdict: Rc<Verdict>) {
        if let Decision::Reject(rejection) = verdict.decision {
            self.rules.entry(rejection.rule()).or_default().rejected += 1;
        }
        verdict.new_bans().for_each(|rule| self.rules.entry(rule).or_default().bans += 1);
        verdict.overages().for_each(|rule| self.rules.entry(rule).or_default().overage += 1);
        for (check, result) in verdict.each() {
            let tally = self.rules.entry(check.rule).or_default();
            tally.requests += 1;
            if result.refuses() {
                tally.refused += 1;
                self.most_refused.add(check, false);
            }
            if check.share.is_some() {
                self.tenants.add(check, verdict.decision == Decision::Admit);
            }
        }
    }

    fn on_reply(&mut self, answered: Answered, reply: Rc<LocalReply>) {
        self.timeline.add(answered.sent_at, !reply.is_refusal());
    }

    fn on_pass(&mut self, answered: Answered, _: Pass, _: &dyn Fn() -> Headers) {
        self.timeline.add(answered.sent_at, true);
        self.held.add(answered.held_for);
    }

    fn on_crossing(&mut self, _: Option<StreamId>, rule: RuleId, share: u16) {
        *self.rules.entry(rule).or_default().crossings.entry(share).or_default() += 1;
    }
}

fn needs(config: &Config, rule: &Rule) -> BTreeSet<AttributeId> {
    let policy = config.policy(rule.policy).into_iter();
    let matched =
        policy.flat_map(|policy| [&policy.matches, &policy.except]).flat_map(|it| it.attributes());
    let read = matched.chain(config.except.attributes()).chain(rule.attributes());
    // The status is no field of the request.
    read.filter(|id| {
        config.attributes.get(*id).is_some_and(|it| !matches!(it.origin, Origin::Status))
    })
    .collect()
}

/// The price of the tokens that the line has, if it does not have the price itself.
fn add_price(logged: &mut Logged, config: &Config) -> Option<()> {
    let prices = config.prices.as_ref()?;
    let mut attributes = Attributes::new(config, &logged.request);
    attributes.time = logged.time;
    let tokens = |value| digits(attributes.value(config.attributes.find_llm(value)?)?);
    let (input, output) = (tokens(LlmValue::Input)?, tokens(LlmValue::Output)?);
    let fresh_input = tokens(LlmValue::UncachedInput).unwrap_or(input).min(input).min(MAX_COUNT);
    let (cache_read, output) = ((input - fresh_input).min(MAX_COUNT), output.min(MAX_COUNT));
    let usage = Usage { fresh_input, cache_read, output, ..Usage::default() };
    let price = final_price(&usage, b"", prices, &attributes);
    let price = price.filter(|_| !attributes.is_given(prices.cost))?;
    drop(attributes);
    logged.request.add_value(prices.cost, Measure::Money.of(price).number().into());
    Some(())
}

impl Replayer {
    /// `config` must have no Redis.
    pub fn new(config: Rc<Config>) -> Self {
        let tally = |(id, rule): (_, &Rule)| {
            let (rule, shadow) = (rule.name.clone(), config.is_shadow(id));
            (id, RuleTally { rule, shadow, ..RuleTally::default() })
        };
        let tallies = Tallies { rules: config.rules().map(tally).collect(), ..Tallies::default() };
        let needs_durations = config.rules().any(|(_, rule)| rule.is_in_flight());
        Self {
            playback: Playback::new(config.clone(), tallies),
            needs_durations,
            has_seen_duration: false,
            unseen: config.rules().flat_map(|(_, rule)| needs(&config, rule)).collect(),
            late_lines: 0,
            config,
        }
    }

    pub fn run(&mut self, mut logged: Logged) {
        self.late_lines += u64::from(logged.time < self.playback.time());
        self.playback.pass_time(logged.time);
        add_price(&mut logged, &self.config);
        if !self.unseen.is_empty() {
            let attributes = Attributes::new(&self.config, &logged.request);
            self.unseen.retain(|id| attributes.value(*id).is_none());
        }

        // A log has no response to estimate from, so a usage that it does not give is absent.
        for (id, attribute) in self.config.attributes.iter() {
            if matches!(attribute.origin, Origin::Response(_)) {
                logged.request.add_value(id, Vec::new());
            }
        }

        self.has_seen_duration |= logged.duration.is_some();
        let duration = logged.duration.filter(|_| self.needs_durations).unwrap_or_default();
        let response = Response { status: logged.status, duration, ..Response::default() };
        self.playback.send(&logged.request, b"", response.into());
    }

    pub fn into_report(self, unreadable: Unreadable, skipped_lines: u64) -> Report {
        let Tallies { mut rules, most_refused, tenants, timeline, held } = self.playback.finish();
        for ((_, rule), tally) in self.config.rules().zip(rules.values_mut()) {
            let lacking =
                needs(&self.config, rule).into_iter().filter(|id| self.unseen.contains(id));
            tally.lacks = lacking.map(|id| self.config.attributes.name(id).to_owned()).collect();
            tally.lacks.extend(
                (rule.is_in_flight() && !self.has_seen_duration).then(|| "duration".into()),
            );
        }
        let timeline = timeline.into_rows();
        Report {
            requests: timeline.iter().map(|row| row.admitted + row.refused).sum(),
            refused: timeline.iter().map(|row| row.refused).sum(),
            rules: rules.into_values().collect(),
            clients: most_refused.into_refused(&self.config),
            shares: tenants.into_shares(&self.config).collect(),
            held,
            timeline,
            late_lines: self.late_lines,
            skipped_lines,
            unreadable,
        }
    }
}
