//! A file of cases, checked against the policy. `docs/testing.md` describes it.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::expectation::{Expectation, ExpectationSection, find_rule};
use super::messages::{self, RequestSection, ResponseSection, length};
use crate::algorithm::MAX_PERIOD;
use crate::cli::described::Described;
use crate::cli::document::{parse, read_text};
use crate::cli::grant;
use crate::cli::playback::Response;
use crate::config::{
    Config, Named, OneOrMany, Text, check_nodes, check_size, read_section, whole_number,
};
use crate::policy::{Check, CounterKey, resolve_quota};
use crate::time::{Millis, Timestamp};

const MAX_REQUESTS: u64 = 1_000_000;
/// The start of a year, a month and a week.
const USUAL_START: &str = "2024-01-01T00:00:00Z";
/// The start of the year 3000.
const END_OF_TIME: Timestamp = Timestamp(32_503_680_000_000);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `cases`")]
struct FileSection {
    #[serde(default)]
    request: RequestSection,
    #[serde(default)]
    response: ResponseSection,
    cases: OneOrMany<CaseSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `name` and `steps`")]
struct CaseSection {
    name: Text,
    start: Option<String>,
    #[serde(default)]
    request: RequestSection,
    #[serde(default)]
    response: ResponseSection,
    steps: OneOrMany<StepSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as { times: 5, expect: admitted }")]
struct StepSection {
    wait: Option<Text>,
    /// Amounts by rule.
    grant: Option<Named<Text>>,
    request: Option<RequestSection>,
    response: Option<ResponseSection>,
    times: Option<Text>,
    over: Option<Text>,
    expect: Option<ExpectationSection>,
    last: Option<ExpectationSection>,
}

pub struct Case {
    pub name: String,
    pub start: Timestamp,
    pub steps: Vec<Step>,
}

pub struct Step {
    /// Where it stands in the file.
    pub place: String,
    pub start: Timestamp,
    /// To the client of its first request, before that is sent.
    pub grants: Vec<(Check, i64)>,
    /// Zero for a step that only waits or grants.
    pub times: u64,
    over: Millis,
    requests: [Rc<RequestSection>; 3],
    pub response: Rc<Response>,
    expect: Option<Expectation>,
    last: Option<Expectation>,
}

/// What a step takes from its case and its file.
struct Inherited<'a> {
    requests: [&'a Rc<RequestSection>; 2],
    responses: [&'a ResponseSection; 2],
    config: &'a Config,
}

pub fn load(path: &Path, config: &Config) -> Result<Vec<Case>> {
    let tree = parse(path, &read_text(path)?)?;
    check_size(tree.to_string().len())?;
    check_nodes(&without_bodies(&tree), 0)?;
    let file: FileSection = read_section(&tree)?;
    let (request, mut cases) = (Rc::new(file.request), Vec::new());
    for (index, case) in file.cases.into_vec().into_iter().enumerate() {
        cases.push(Case::new(case, &format!("cases[{index}]"), &request, &file.response, config)?);
    }
    ensure!(!cases.is_empty(), "cases: is empty, so nothing would be tested");
    let requests: u64 = cases.iter().flat_map(|case| &case.steps).map(|step| step.times).sum();
    ensure!(
        requests <= MAX_REQUESTS,
        "{requests} requests are more than the limit of {MAX_REQUESTS}"
    );
    Ok(cases)
}

/// Elsewhere, a field without a value is a slip that would leave something untested.
fn without_bodies(node: &Value) -> Value {
    match node {
        Value::Array(items) => items.iter().map(without_bodies).collect(),
        Value::Object(fields) => (fields.iter().filter(|(name, _)| *name != "body"))
            .map(|(name, value)| (name.clone(), without_bodies(value)))
            .collect(),
        scalar => scalar.clone(),
    }
}

impl Case {
    fn new(
        section: CaseSection,
        place: &str,
        request: &Rc<RequestSection>,
        response: &ResponseSection,
        config: &Config,
    ) -> Result<Self> {
        let start = section.start.as_deref().unwrap_or(USUAL_START).parse::<jiff::Timestamp>();
        let start = start.ok().and_then(|it| it.as_millisecond().try_into().ok()).map(Timestamp);
        let start = start.filter(|it| *it > Timestamp::EPOCH);
        let start =
            start.with_context(|| format!("{place}.start: expected a time like {USUAL_START}"))?;
        let own_request = Rc::new(section.request);
        let inherited = Inherited {
            requests: [request, &own_request],
            responses: [response, &section.response],
            config,
        };
        let (mut steps, mut time) = (Vec::new(), start);
        for (index, step) in section.steps.into_vec().into_iter().enumerate() {
            let place = format!("{place}.steps[{index}]");
            let step = Step::new(step, &place, time, &inherited).context(place)?;
            time = step.time_of(step.times);
            steps.push(step);
        }
        let has_expectation = steps.iter().any(|it| it.expect.is_some() || it.last.is_some());
        ensure!(has_expectation, "{place}: has no `expect` or `last`, so it cannot fail");
        Ok(Self { name: section.name.0, start, steps })
    }
}

impl Step {
    fn new(section: StepSection, place: &str, after: Timestamp, above: &Inherited) -> Result<Self> {
        let StepSection { wait, grant, request, response, times, over, expect, last } = section;
        let start = after + length(wait.as_ref(), MAX_PERIOD).context("wait")?;
        ensure!(start < END_OF_TIME, "is later than the year 2999");
        let sends = [
            request.is_some() && grant.is_none(),
            response.is_some(),
            over.is_some(),
            expect.is_some(),
            last.is_some(),
        ];
        let times =
            times.map(|Text(it)| whole_number(&it, 1, MAX_REQUESTS).map_err(|it| anyhow!(it)));
        let times = times
            .unwrap_or(Ok(u64::from((wait.is_none() && grant.is_none()) || sends.contains(&true))));
        let times = times.context("times")?;
        let both =
            "`last` takes the place of `expect` for the last request, so `times` must be above 1";
        ensure!(times > 1 || expect.is_none() || last.is_none(), both);
        let single = "`over` spreads several requests out; to let time pass before one, use `wait`";
        ensure!(times > 1 || over.is_none(), single);
        let ([of_file, of_case], [first, second]) = (above.requests, above.responses);
        let expectation =
            |it: Option<_>| it.map(|it| Expectation::new(it, above.config)).transpose();
        let mut step = Self {
            place: place.to_owned(),
            start,
            grants: Vec::new(),
            times,
            over: length(over.as_ref(), MAX_PERIOD).context("over")?,
            requests: [of_file.clone(), of_case.clone(), request.unwrap_or_default().into()],
            response: messages::response(&[first, second, &response.unwrap_or_default()])
                .context("response")?
                .into(),
            expect: expectation(expect).context("expect")?,
            last: expectation(last).context("last")?,
        };
        step.request(times).and_then(|it| it.request(above.config)).context("request")?;
        for (name, Text(amount)) in grant.map(|Named(it)| it).unwrap_or_default() {
            step.grants.push(step.grant(&name, &amount, above.config).context("grant")?);
        }
        Ok(step)
    }

    fn grant(&self, name: &str, amount: &str, config: &Config) -> Result<(Check, i64)> {
        let (id, rule) = find_rule(name, config)?;
        let (amount, described) = (grant::amount(amount, rule)?, self.request(1)?);
        let request = described.request(config)?;
        let attributes = described.attributes(&request, config);
        let key = CounterKey::new(rule, &attributes).map_err(|id| {
            anyhow!("{name} counts nothing without {}", config.attributes.name(id))
        })?;
        let quota = resolve_quota(rule, &attributes, &mut ());
        let quota = quota.with_context(|| format!("{name} is unlimited for this client"))?;
        Ok((Check::new(id, key, quota, 1), amount))
    }

    /// Requests are numbered from 1.
    pub fn request(&self, number: u64) -> Result<Described> {
        messages::request(&self.requests.each_ref().map(|it| &**it), number)
    }

    /// They are evenly spaced, and the last comes just before `over` has passed.
    pub fn time_of(&self, number: u64) -> Timestamp {
        self.start + self.over * number.saturating_sub(1) / self.times.max(1)
    }

    pub fn expectation_of(&self, number: u64) -> Option<&Expectation> {
        self.last.as_ref().filter(|_| number == self.times).or(self.expect.as_ref())
    }
}
