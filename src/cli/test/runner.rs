//! Plays one case to a new engine, up to the first request that does not get what it should.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cases::{Case, Step};
use super::outcome::Outcome;
use crate::cli::explain::{Explanation, explain};
use crate::cli::output::lines;
use crate::cli::playback::{Answered, Headers, Observer, Playback, Store};
use crate::config::{Config, RuleId};
use crate::engine::Pass;
use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::time::Timestamp;
use crate::verdict::Verdict;

#[derive(Serialize)]
pub struct Failure {
    step: String,
    request: u64,
    requests: u64,
    /// Since the start of the case.
    seconds: f64,
    expected: String,
    found: String,
    counters: Vec<String>,
    explanation: Explanation,
}

impl Failure {
    pub fn text(&self) -> String {
        let Self { step, request, requests, seconds, expected, found, .. } = self;
        let place = format!("{step}, request {request} of {requests}, {seconds}s after the start");
        let head = [place, format!("expected: {expected}"), format!("found:    {found}")];
        lines(head.into_iter().chain(self.counters.iter().cloned())) + &self.explanation.text()
    }
}

#[derive(Default)]
struct Recorder {
    verdicts: Vec<(StreamId, Rc<Verdict>)>,
    crossings: Vec<(StreamId, (RuleId, u16))>,
    answers: Vec<(Answered, Answer)>,
}

enum Answer {
    Local(Rc<LocalReply>),
    Upstream(Pass, Headers),
}

impl Observer for Recorder {
    fn on_verdict(&mut self, stream: Option<StreamId>, verdict: Rc<Verdict>) {
        self.verdicts.extend(stream.zip(Some(verdict)));
    }

    fn on_reply(&mut self, answered: Answered, reply: Rc<LocalReply>) {
        self.answers.push((answered, Answer::Local(reply)));
    }

    fn on_pass(&mut self, answered: Answered, pass: Pass, added: &dyn Fn() -> Headers) {
        self.answers.push((answered, Answer::Upstream(pass, added())));
    }

    fn on_crossing(&mut self, stream: Option<StreamId>, rule: RuleId, share: u16) {
        self.crossings.extend(stream.zip(Some((rule, share))));
    }
}

/// A request whose answer has not been looked at yet.
struct Sent<'a> {
    step: &'a Step,
    number: u64,
    verdicts: Vec<Rc<Verdict>>,
    crossings: Vec<(RuleId, u16)>,
}

struct Judge<'a> {
    config: &'a Rc<Config>,
    store: Store,
    start: Timestamp,
    waiting: HashMap<StreamId, Sent<'a>>,
}

pub fn run(config: &Rc<Config>, case: &Case) -> Result<Option<Failure>> {
    let mut playback = Playback::new(config.clone(), Recorder::default());
    let mut judge =
        Judge { config, store: playback.store.clone(), start: case.start, waiting: HashMap::new() };
    let played = play(case, &mut playback, &mut judge);
    // This also lets out the requests that are still held.
    let mut recorder = playback.finish();
    played?.map_or_else(|| judge.first_failure(&mut recorder), |failure| Ok(Some(failure)))
}

fn play<'a>(
    case: &'a Case,
    playback: &mut Playback<Recorder>,
    judge: &mut Judge<'a>,
) -> Result<Option<Failure>> {
    for step in &case.steps {
        playback.pass_time(step.start);
        for (check, amount) in &step.grants {
            playback.store.grant(check, *amount, step.start);
        }
        for number in 1..=step.times {
            let place = || format!("{}: request", step.place);
            let described = step.request(number).with_context(place)?;
            let request = described.request(judge.config).with_context(place)?;
            playback.pass_time(step.time_of(number));
            let body = described.body.as_deref().unwrap_or_default();
            let stream = playback.send(&request, body, step.response.clone());
            let (verdicts, crossings) = Default::default();
            judge.waiting.insert(stream, Sent { step, number, verdicts, crossings });
            if let Some(failure) = judge.first_failure(&mut playback.observer)? {
                return Ok(Some(failure));
            }
        }
    }
    Ok(None)
}

impl Judge<'_> {
    fn first_failure(&mut self, recorder: &mut Recorder) -> Result<Option<Failure>> {
        for (stream, verdict) in recorder.verdicts.drain(..) {
            self.waiting.entry(stream).and_modify(|sent| sent.verdicts.push(verdict));
        }
        for (stream, crossing) in recorder.crossings.drain(..) {
            self.waiting.entry(stream).and_modify(|sent| sent.crossings.push(crossing));
        }
        for (Answered { stream, sent_at, held_for }, answer) in recorder.answers.drain(..) {
            let Sent { step, number, verdicts, crossings } =
                self.waiting.remove(&stream).context("an answer has a request")?;
            let Some(expectation) = step.expectation_of(number) else { continue };
            let (reply, status, headers, overage) = match answer {
                Answer::Local(reply) => {
                    let headers =
                        reply.headers.iter().map(|(name, it)| (name.to_string(), it.clone()));
                    (Some(reply.clone()), reply.status, headers.collect(), None)
                }
                Answer::Upstream(pass, headers) => {
                    (None, step.response.status.unwrap_or_default(), headers, pass.overage)
                }
            };
            let checks = verdicts.iter().flat_map(|verdict| verdict.read_checks());
            let used =
                checks.map(|it| (it.rule, self.store.used(it, sent_at + held_for))).collect();
            let outcome =
                Outcome { verdicts, reply, status, headers, held_for, overage, used, crossings };
            if let Some((expected, found)) = expectation.miss(&outcome, self.config) {
                return Ok(Some(Failure {
                    step: step.place.clone(),
                    request: number,
                    requests: step.times,
                    seconds: sent_at.since(self.start).0 as f64 / 1000.0,
                    expected,
                    found,
                    counters: counters(&outcome, self.config),
                    explanation: explain(self.config, &step.request(number)?, sent_at)?,
                }));
            }
        }
        Ok(None)
    }
}

/// As they stood once the request was decided.
fn counters(outcome: &Outcome, config: &Config) -> Vec<String> {
    let readings = outcome.verdicts.iter().flat_map(|verdict| verdict.readings());
    let shown = readings.map(|(check, reading)| {
        let (name, quota) = (config.rule_name(check.rule), &check.quota);
        let [used, limit] = [
            reading.own_usage(),
            reading.share.map_or(quota.allowance() + reading.granted, |it| it.size),
        ]
        .map(|amount| config.measure(check.rule).of(amount));
        let ban = if reading.is_banned() { ", and is banned" } else { "" };
        format!("{name} has used {used} of {limit}{ban}")
    });
    shown.collect()
}
