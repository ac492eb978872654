//! What is measured: set-ups, in groups that are compared under one load.

use crate::support::Build;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    NoFilter,
    NoMatch,
    OneRule,
    Prefetch,
    ThreeRules,
    /// `on_error: local`, and a limit low enough that the fallback follows every reading.
    Fallback,
    Policies(usize),
    Cluster,
    Memory,
    /// The upstream streams an LLM's answer, with this many milliseconds between its events.
    Streamed {
        settles: bool,
        pause: u64,
    },
    /// Envoy's own filter, which counts in each Envoy.
    LocalRateLimit,
    Limitador,
    LimitadorCached,
}

#[derive(Clone, Copy)]
pub enum Clients {
    /// This many take turns.
    Even(usize),
    /// The k-th of this many sends 1/k as much as the first.
    Zipf(usize),
}

#[derive(Clone, Copy)]
pub struct Load {
    pub clients: Clients,
    pub connections: usize,
    /// How long a connection rests between requests.
    pub pause_millis: usize,
    pub is_over_limit: bool,
    pub is_redis_distant: bool,
    /// A round is this many passes over the cases, each of which then runs this long. A machine's
    /// speed changes from second to second, and many short turns give all cases the same share of that.
    pub passes: usize,
    pub millis: u64,
}

pub struct Case {
    pub name: &'static str,
    pub build: Build,
    pub setup: Setup,
    /// In place of its group's.
    pub load: Option<Load>,
}

pub struct Group {
    pub name: &'static str,
    pub load: Load,
    pub cases: &'static [Case],
}

const EVEN: Load = Load {
    clients: Clients::Even(5000),
    connections: 64,
    pause_millis: 0,
    is_over_limit: false,
    is_redis_distant: false,
    passes: 12,
    millis: 200,
};
const HOT: Load = Load { clients: Clients::Even(1), ..EVEN };

const fn case(name: &'static str, setup: Setup) -> Case {
    Case { name, build: Build::Current, setup, load: None }
}

const fn released(name: &'static str, setup: Setup) -> Case {
    Case { build: Build::Release, ..case(name, setup) }
}

const NO_FILTER: Case = case("no filter", Setup::NoFilter);
const NO_MATCH: Case = case("no matching policy", Setup::NoMatch);
const OURS: Case = case("slidegate", Setup::OneRule);
const PREFETCH: Case = case("slidegate, prefetch", Setup::Prefetch);
const MEMORY: Case = case("slidegate, memory store", Setup::Memory);
const RELEASE: Case = released("release", Setup::OneRule);
const NATIVE: Case = case("local_ratelimit", Setup::LocalRateLimit);
const LIMITADOR: Case = case("Limitador", Setup::Limitador);
const CACHED: Case = case("Limitador, redis_cached", Setup::LimitadorCached);

pub const GROUPS: [Group; 8] = [
    Group {
        name: "even",
        load: EVEN,
        cases: &[
            NO_FILTER,
            NATIVE,
            NO_MATCH,
            OURS,
            PREFETCH,
            case("slidegate, Cluster of three", Setup::Cluster),
            CACHED,
            LIMITADOR,
            RELEASE,
        ],
    },
    Group {
        name: "hot",
        load: HOT,
        cases: &[NO_FILTER, NATIVE, NO_MATCH, PREFETCH, OURS, CACHED, LIMITADOR],
    },
    Group {
        name: "zipf",
        // A worker takes a second to learn who is busy.
        load: Load { clients: Clients::Zipf(5000), passes: 1, millis: 4000, ..EVEN },
        cases: &[NO_FILTER, PREFETCH, OURS],
    },
    Group {
        name: "flood",
        load: Load { clients: Clients::Even(10), is_over_limit: true, ..EVEN },
        cases: &[NATIVE, OURS, LIMITADOR, RELEASE],
    },
    Group {
        name: "one connection",
        load: Load { connections: 1, passes: 5, ..HOT },
        cases: &[NO_FILTER, NATIVE, NO_MATCH, PREFETCH, MEMORY, OURS, CACHED, LIMITADOR],
    },
    Group {
        name: "distant",
        load: Load {
            connections: 16,
            pause_millis: 20,
            is_redis_distant: true,
            // A client's first requests wait for Redis, and in a short run they would be the p99.
            passes: 1,
            millis: 3000,
            ..HOT
        },
        cases: &[NO_FILTER, PREFETCH, OURS],
    },
    Group {
        name: "policies",
        load: Load { passes: 8, ..EVEN },
        cases: &[
            OURS,
            MEMORY,
            case("three rules", Setup::ThreeRules),
            case("with fallback", Setup::Fallback),
            Case {
                load: Some(Load { clients: Clients::Even(50_000), ..EVEN }),
                ..case("50,000 clients", Setup::OneRule)
            },
            case("1 of 500 policies", Setup::Policies(500)),
        ],
    },
    Group {
        name: "streamed",
        load: Load { passes: 3, millis: 1000, ..EVEN },
        cases: &[
            case("1 ms apart", Setup::Streamed { settles: false, pause: 1 }),
            case("1 ms apart, settle", Setup::Streamed { settles: true, pause: 1 }),
            case("at once", Setup::Streamed { settles: false, pause: 0 }),
            case("at once, settle", Setup::Streamed { settles: true, pause: 0 }),
        ],
    },
];
