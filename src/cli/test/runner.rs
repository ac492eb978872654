//! Plays one case to a new engine, up to the first request that does not get what it should.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cases::{Case, Step};
use super::outcome::Outcome;
use crate::cli::explain::{Explanation, explain};
use crate::cli::output::lines;
use crate::cli::playback::{Headers, Observer, Playback};
use crate::config::Config;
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
    verdicts: Vec<Rc<Verdict>>,
    answers: Vec<(StreamId, Answer)>,
}

enum Answer {
    Local(Rc<LocalReply>),
    Upstream(Timestamp, Headers),
}

impl Observer for Recorder {
    fn on_verdict(&mut self, verdict: Rc<Verdict>) {
        self.verdicts.push(verdict);
    }

    fn on_reply(&mut self, stream: StreamId, reply: Rc<LocalReply>) {
        self.answers.push((stream, Answer::Local(reply)));
    }

    fn on_pass(&mut self, stream: StreamId, time: Timestamp, added: &dyn Fn() -> Headers) {
        self.answers.push((stream, Answer::Upstream(time, added())));
    }
}

/// A request whose answer has not been looked at yet.
struct Sent<'a> {
    step: &'a Step,
    number: u64,
    verdicts: Vec<Rc<Verdict>>,
}

struct Judge<'a> {
    config: &'a Rc<Config>,
    start: Timestamp,
    waiting: HashMap<StreamId, Sent<'a>>,
}

pub fn run(config: &Rc<Config>, case: &Case) -> Result<Option<Failure>> {
    let mut playback = Playback::new(config.clone(), Recorder::default());
    let mut judge = Judge { config, start: case.start, waiting: HashMap::new() };
    let played = play(case, &mut playback, &mut judge);
    // This also lets out the requests that leaky buckets still hold.
    let mut recorder = playback.finish();
    played?.map_or_else(|| judge.first_failure(&mut recorder), |failure| Ok(Some(failure)))
}

fn play<'a>(
    case: &'a Case,
    playback: &mut Playback<Recorder>,
    judge: &mut Judge<'a>,
) -> Result<Option<Failure>> {
    for step in &case.steps {
        for number in 1..=step.times {
            let place = || format!("{}: request", step.place);
            let described = step.request(number).with_context(place)?;
            let request = described.request(judge.config).with_context(place)?;
            playback.pass_time(step.time_of(number));
            playback.observer.verdicts.clear();
            let body = described.body.as_deref().unwrap_or_default();
            let stream = playback.send(&request, body, step.response.clone());
            let verdicts = std::mem::take(&mut playback.observer.verdicts);
            judge.waiting.insert(stream, Sent { step, number, verdicts });
            if let Some(failure) = judge.first_failure(&mut playback.observer)? {
                return Ok(Some(failure));
            }
        }
    }
    Ok(None)
}

impl Judge<'_> {
    fn first_failure(&mut self, recorder: &mut Recorder) -> Result<Option<Failure>> {
        for (stream, answer) in recorder.answers.drain(..) {
            let Sent { step, number, verdicts } =
                self.waiting.remove(&stream).context("an answer has a request")?;
            let Some(expectation) = step.expectation_of(number) else { continue };
            let sent_at = step.time_of(number);
            let (reply, status, headers, answered_at) = match answer {
                Answer::Local(reply) => {
                    let headers =
                        reply.headers.iter().map(|(name, it)| (name.to_string(), it.clone()));
                    (Some(reply.clone()), reply.status, headers.collect(), sent_at)
                }
                Answer::Upstream(time, headers) => {
                    (None, step.response.status.unwrap_or_default(), headers, time)
                }
            };
            let outcome =
                Outcome { verdicts, reply, status, headers, held_for: answered_at.since(sent_at) };
            if let Some((expected, found)) = expectation.miss(&outcome, self.config) {
                return Ok(Some(Failure {
                    step: step.place.clone(),
                    request: number,
                    requests: step.times,
                    seconds: sent_at.since(self.start).0 as f64 / 1000.0,
                    expected,
                    found,
                    counters: counters(&outcome, self.config),
                    explanation: explain(self.config, &step.request(number)?)?,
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
        let (name, capacity) = (config.rule_name(check.rule), check.quota.capacity());
        let ban = if reading.is_banned() { ", and is banned" } else { "" };
        format!("{name} has used {} of {capacity}{ban}", reading.used)
    });
    shown.collect()
}
