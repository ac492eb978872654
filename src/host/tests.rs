//! Callbacks that find the engine in use, and how a broken invariant is reported.

use std::cell::Cell;

use super::engine_cell::EngineCell;
use crate::engine::{Effect, End, Engine, Flow};
use crate::id::StreamId;
use crate::invariant;
use crate::telemetry::{Incident, Metric};
use crate::testing::{SharedBuckets, arrival, assert_contains, config, request};
use crate::time::{Instant, Now, Timestamp};

const ONE_EACH: &str = "{ segment: [user], limit: 1, period: 1h }";
const NOW: Now = Now { steady: Instant(1), wall: Timestamp(1) };

fn document(settings: &str, rule: &str) -> String {
    format!(
        "redis: {{ {settings} }}\nattributes: {{ user: {{ header: u }} }}\npolicies: [{{ id: p, rules: [{rule}] }}]"
    )
}

struct Worker {
    engine: EngineCell,
    streams: Cell<u32>,
}

impl Worker {
    fn new(document: &str) -> Self {
        invariant::survive();
        let (config, buckets) = (config(document), SharedBuckets::default());
        let engine = EngineCell::new(move |caps| {
            Engine::new(
                config.clone(),
                Box::new(SharedBuckets::counters(buckets.clone())),
                caps,
                Default::default(),
                0,
            )
        });
        Self { engine, streams: Cell::new(0) }
    }

    /// The effects that follow a request that arrives while the engine is in use.
    fn reenter(&self) -> Vec<Effect> {
        self.streams.update(|count| count + 1);
        let (id, request) = (StreamId(self.streams.get()), request(&[("u", b"a")]));
        let flow = self.engine.with(|_| self.engine.on_request(arrival(id, &request), || NOW));
        assert!(self.engine.needs_run(Default::default()));
        let mut effects = self.engine.run(&arrival(id, &request), NOW);
        if let Some(Flow::Pass(pass)) = flow {
            effects.push(Effect::Resume(id, pass));
        }
        effects
    }
}

fn statuses(effects: &[Effect]) -> Vec<u16> {
    let status = |effect: &Effect| match effect {
        Effect::Resume(..) => Some(200),
        Effect::Reply(_, reply, _) => Some(reply.status),
        _ => None,
    };
    effects.iter().filter_map(status).collect()
}

#[test]
fn on_error_decides_a_request_that_finds_the_engine_in_use() {
    for (on_error, expected) in [("allow", [200, 200]), ("local", [200, 429]), ("deny", [503, 503])]
    {
        let worker = Worker::new(&document(&format!("on_error: {on_error}"), ONE_EACH));
        let runs = [(); 2].map(|()| worker.reenter());
        assert_eq!(
            runs.each_ref().map(|it| statuses(it)),
            expected.map(|it| vec![it]),
            "{on_error}"
        );
        assert!(!runs.iter().flatten().any(|effect| matches!(effect, Effect::Call(_))));
    }
}

#[test]
fn each_broken_invariant_is_counted_and_the_log_is_throttled() {
    let worker = Worker::new(&document("", ONE_EACH));
    let (mut count, mut lines) = (0, Vec::new());
    for effect in (0..3).flat_map(|_| worker.reenter()) {
        match effect {
            Effect::Record(Metric::Incident(Incident::BrokenInvariant, more)) => count += more,
            Effect::Log(level, line) => lines.push(format!("{level} {line}")),
            _ => {}
        }
    }
    assert_eq!((count, lines.len()), (3, 1));
    assert_contains(&lines[0], "ERROR internal error at src/host/engine_cell.rs");
    assert_contains(&lines[0], "expected that the engine is never re-entered");
}

#[test]
fn an_event_that_finds_the_engine_in_use_is_not_lost() {
    let Worker { engine, .. } = Worker::new(&document("", "{ segment: [user], limit: 0 }"));
    let (id, request) = (StreamId(1), request(&[("u", b"a")]));
    assert_eq!(engine.on_request(arrival(id, &request), || NOW), Flow::Pause);
    engine.with(|_| engine.tell(move |engine| engine.on_end(id, End::default())));
    assert_eq!(statuses(&engine.run(&arrival(id, &request), NOW)), [0; 0]);
    let effects = engine.with(|engine| engine.retire(NOW)).unwrap();
    assert!(matches!(effects[..], [Effect::Retired]), "the stream is forgotten");
}
