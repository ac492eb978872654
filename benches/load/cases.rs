//! What is measured: a set-up under a load.

use crate::support::Build;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    NoFilter,
    NoMatch,
    OneRule,
    ThreeRules,
    LowLimit,
    /// `on_error: local`, and a limit low enough that the fallback follows every reading.
    Fallback,
    Policies(usize),
    Cluster,
    Memory,
    DistantRedis,
    /// The upstream streams an LLM's answer, with this many milliseconds between its events.
    Streamed {
        settles: bool,
        pause: u64,
    },
    Limitador,
    LimitadorLowLimit,
}

pub struct Traffic {
    pub clients: usize,
    pub connections: usize,
    /// How long a connection rests between requests.
    pub pause_millis: usize,
    pub is_over_limit: bool,
}

pub struct Case {
    pub name: &'static str,
    pub build: Build,
    pub setup: Setup,
    pub traffic: Traffic,
}

const USUAL: Traffic =
    Traffic { clients: 5000, connections: 64, pause_millis: 0, is_over_limit: false };
const FLOOD: Traffic = Traffic { clients: 10, is_over_limit: true, ..USUAL };
const SERIAL: Traffic = Traffic { connections: 1, ..USUAL };
const MODERATE: Traffic = Traffic { connections: 16, pause_millis: 20, ..USUAL };

const fn case(name: &'static str, setup: Setup, traffic: Traffic) -> Case {
    Case { name, build: Build::Current, setup, traffic }
}

const fn released(name: &'static str, setup: Setup, traffic: Traffic) -> Case {
    Case { name, build: Build::Release, setup, traffic }
}

pub const CASES: [Case; 31] = [
    case("no filter", Setup::NoFilter, USUAL),
    case("no matching policy", Setup::NoMatch, USUAL),
    case("slidegate, one rule", Setup::OneRule, USUAL),
    case("Limitador, one rule", Setup::Limitador, USUAL),
    case("slidegate, three rules", Setup::ThreeRules, USUAL),
    case("slidegate, with fallback", Setup::Fallback, USUAL),
    case("slidegate, one hot client", Setup::OneRule, Traffic { clients: 1, ..USUAL }),
    case("slidegate, 50,000 clients", Setup::OneRule, Traffic { clients: 50_000, ..USUAL }),
    case("slidegate, 1 of 1 policies", Setup::Policies(1), USUAL),
    case("slidegate, 1 of 500 policies", Setup::Policies(500), USUAL),
    case("slidegate, Cluster of three", Setup::Cluster, USUAL),
    case("slidegate, memory store", Setup::Memory, USUAL),
    case("streamed: one rule", Setup::Streamed { settles: false, pause: 1 }, USUAL),
    case("streamed: with settle", Setup::Streamed { settles: true, pause: 1 }, USUAL),
    case("streamed at once: one rule", Setup::Streamed { settles: false, pause: 0 }, USUAL),
    case("streamed at once: with settle", Setup::Streamed { settles: true, pause: 0 }, USUAL),
    case("flood: slidegate", Setup::LowLimit, FLOOD),
    case("flood: Limitador", Setup::LimitadorLowLimit, FLOOD),
    case("one connection: no filter", Setup::NoFilter, SERIAL),
    case("one connection: slidegate", Setup::OneRule, SERIAL),
    case("one connection: Limitador", Setup::Limitador, SERIAL),
    case("moderate: no filter", Setup::NoFilter, MODERATE),
    case("moderate: slidegate, distant Redis", Setup::DistantRedis, MODERATE),
    released("release, no matching policy", Setup::NoMatch, USUAL),
    released("release, one rule", Setup::OneRule, USUAL),
    released("release, three rules", Setup::ThreeRules, USUAL),
    released("release, with fallback", Setup::Fallback, USUAL),
    released("release, Cluster of three", Setup::Cluster, USUAL),
    released("release, 1 of 500 policies", Setup::Policies(500), USUAL),
    released("release, memory store", Setup::Memory, USUAL),
    released("flood: release", Setup::LowLimit, FLOOD),
];
