//! Runs the timelines, and shows that the checker and the model can be trusted.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::observed::Checked;
use super::rule::LONG;
use super::scenario::Scenario;
use super::script_input::{AMEND, is_main_script, split, unpack};
use super::server::Step;
use super::world::{Sabotage, World};
use crate::engine::{Effect, Pass};
use crate::store::redis::resp::write_command;
use crate::telemetry::{Annotation, Incident, Metric, Outcome};
use crate::testing::{ClockedRedis, commands, for_each_seed};

fn simulate<T>(seed: u64, play: impl FnOnce(&mut World) -> T) -> T {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::new(&mut rng);
    play(&mut World::new(&scenario, rng))
}

#[test]
fn the_promises_hold() {
    for_each_seed(500, |seed| {
        if let Err(violation) = simulate(seed, |world| world.play()) {
            let scenario = Scenario::new(&mut Rng::with_seed(seed));
            panic!("{scenario:?}\nbroken: {}\n{}", violation.promise, violation.detail);
        }
    });
}

#[test]
fn a_seed_always_gives_the_same_timeline_and_together_they_reach_every_outcome() {
    let leased = Cell::new(0);
    let play = |seed| {
        simulate(seed, |world| {
            world.play().unwrap();
            leased.update(|count| count + world.checker.leases.spent);
            world.checker.exchanges.iter().map(|it| (it.outcome, it.passed)).collect::<Vec<_>>()
        })
    };
    let mut outcomes = BTreeMap::<_, usize>::new();
    for seed in 0..150 {
        let timeline = play(seed);
        assert_eq!(timeline, play(seed), "seed {seed}");
        timeline.into_iter().for_each(|(outcome, _)| *outcomes.entry(outcome).or_default() += 1);
    }
    // Six outcomes, and those who hung up or met no rule.
    assert!(outcomes.len() == 7 && outcomes.values().all(|count| *count >= 20), "{outcomes:?}");
    assert!(leased.get() > 1000, "{leased:?}");
}

/// Rewrites each script of each call, given its operation and its numbers.
fn edit_scripts(effects: &mut [Effect], edit: fn(&mut Vec<u64>)) {
    for effect in effects {
        let Effect::Call(call) = effect else { continue };
        for mut words in commands(&std::mem::take(&mut call.body)) {
            if is_main_script(&words)
                && let Some(packed) = words.last_mut()
            {
                let mut numbers = unpack(packed);
                edit(&mut numbers);
                packed.clear();
                rmp::encode::write_array_len(packed, numbers.len() as u32).unwrap();
                numbers
                    .into_iter()
                    .for_each(|it| _ = rmp::encode::write_sint(packed, it.cast_signed()).unwrap());
            }
            write_command(&mut call.body, &words.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
    }
}

/// Where a script's work begins, if it amends.
fn refunds_at(numbers: &[u64]) -> Option<usize> {
    (numbers[0] == AMEND).then(|| numbers.len() - split(numbers).1.len())
}

/// A script's amendments that charge usage.
fn usages(numbers: &mut [u64]) -> impl Iterator<Item = &mut [u64]> {
    let start = refunds_at(numbers).unwrap_or(numbers.len());
    numbers[start..].chunks_mut(7).filter(|it| it[2] == 2)
}

/// The positions of the first quota's numbers.
const ALGORITHM: usize = 3;
const PERIOD: usize = 5;
const CAPACITY: usize = 6;
const BANS: usize = 8;

#[test]
fn the_checker_catches_each_kind_of_fault() {
    let faults: [(&str, Sabotage); 20] = [
        // A window is no longer than its period.
        ("never over, by the times of passing", |effects| {
            edit_scripts(effects, |it| {
                it.iter_mut().filter(|it| **it == 10_200).for_each(|it| *it = 10_000)
            })
        }),
        ("every change is made", |effects| {
            edit_scripts(effects, |it| refunds_at(it).into_iter().for_each(|at| it.truncate(at)))
        }),
        ("every change is made", |effects| {
            edit_scripts(effects, |it| usages(it).for_each(|usage| usage[3] += 1))
        }),
        // Usage is sent, but as if it were long past.
        ("each counter holds what was served", |effects| {
            edit_scripts(effects, |it| usages(it).for_each(|usage| usage[4] = LONG))
        }),
        ("exactly what is in doubt is counted", |effects| {
            effects.retain(|it| {
                !matches!(it, Effect::Record(Metric::Incident(Incident::LostExtraCharge, _)))
            })
        }),
        ("exactly what is in doubt is counted", |effects| {
            effects.retain(|it| {
                !matches!(it, Effect::Record(Metric::Incident(Incident::UnsettledCharge, _)))
            })
        }),
        ("a debt is waited out", |effects| {
            edit_scripts(effects, |it| usages(it).for_each(|usage| usage[4] = LONG))
        }),
        ("a charge is refunded at most once", |effects| {
            edit_scripts(effects, |it| {
                refunds_at(it).into_iter().for_each(|at| it.extend_from_within(at..))
            })
        }),
        ("never over", |effects| {
            edit_scripts(effects, |it| it[CAPACITY] += it[CAPACITY].div_ceil(8))
        }),
        // Slots lapse before they are renewed.
        ("never more open", |effects| {
            edit_scripts(effects, |it| it[PERIOD] = if it[ALGORITHM] == 5 { 8 } else { it[PERIOD] })
        }),
        ("a ban holds everywhere", |effects| {
            edit_scripts(effects, |it| it[BANS + 1] = if it[BANS] > 0 { 1 } else { it[BANS + 1] })
        }),
        ("no clock locks a client out", |effects| {
            edit_scripts(effects, |it| it[PERIOD] += 3_600_000)
        }),
        ("a quota can be read", |effects| {
            for effect in effects {
                let Effect::Reply(_, reply, _) = effect else { continue };
                let reply = Rc::make_mut(reply);
                reply.status = reply.status.max(429);
            }
        }),
        ("a crossing is reported once", |effects| {
            let crossings = effects.iter().filter_map(|it| match it {
                Effect::Log(level, line) if line.contains("crossed") => {
                    Some((*level, line.clone()))
                }
                _ => None,
            });
            let repeated = Vec::from_iter(crossings.map(|(level, line)| Effect::Log(level, line)));
            effects.splice(..0, repeated);
        }),
        ("a crossing is reported", |effects| effects.retain(|it| !matches!(it, Effect::Log(..)))),
        ("past its limit, a request is marked", |effects| {
            for effect in effects {
                let Effect::Resume(_, pass) = effect else { continue };
                pass.overage = None;
            }
        }),
        ("always an answer", |effects| effects.retain(|it| !matches!(it, Effect::Reply(..)))),
        ("on_error is for a Redis that fails", |effects| {
            for effect in effects {
                if let Effect::Reply(
                    _,
                    _,
                    Some(Annotation { outcome: outcome @ Outcome::Refused, .. }),
                ) = effect
                {
                    *outcome = Outcome::LocalRefused;
                }
            }
        }),
        ("the fallback goes on from what is known", |effects| {
            let is_refused = |it: &&mut Effect| matches!(it, Effect::Reply(_, _, Some(it)) if it.outcome == Outcome::LocalRefused);
            if let Some(effect) = effects.iter_mut().find(is_refused)
                && let Effect::Reply(stream, _, Some(mut annotation)) = *effect
            {
                annotation.outcome = Outcome::LocalAllowed;
                *effect = Effect::Resume(
                    stream,
                    Pass { annotation: Some(annotation), ..Pass::default() },
                );
            }
        }),
        ("Retry-After is true", |effects| {
            for effect in effects {
                let Effect::Reply(_, reply, _) = effect else { continue };
                let reply = Rc::make_mut(reply);
                let waits = reply.headers.iter_mut().filter(|(name, _)| *name == "retry-after");
                waits.for_each(|(_, seconds)| *seconds = "1".to_owned());
            }
        }),
    ];
    for (promise, sabotage) in faults {
        let play = |seed| -> Checked {
            simulate(seed, |world| {
                world.sabotage = sabotage;
                world.play()
            })
        };
        let is_caught = (0..300).any(|seed| play(seed).is_err_and(|it| it.promise == promise));
        assert!(is_caught, "{promise}");
    }
}

#[test]
fn real_redis_answers_as_the_model_does() {
    let (mut redis, mut scripts) = (ClockedRedis::start(), 0);
    for seed in 0..100 {
        let steps = simulate(seed, |world| {
            world.server.steps = Some(Vec::new());
            world.play().unwrap();
            world.server.steps.take().unwrap()
        });
        redis.command(&["FLUSHALL"]);
        for step in steps {
            match step {
                Step::Script { now, words, reply } => {
                    assert_eq!(unpack(&redis.run_script(&words, now)), reply, "seed {seed}");
                    scripts += 1;
                }
                Step::Expire(key) => {
                    redis.command(&["DEL", &key, &format!("{key}:inner"), &format!("{key}:shares")])
                }
                Step::Damage(key) => redis.command(&["SET", &key, "0"]),
            }
        }
    }
    assert!(scripts > 1000, "{scripts} scripts prove little");
}
