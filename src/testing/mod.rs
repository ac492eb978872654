//! What the crate's own tests share. The real Redis is the one that the suites in `tests/` use.

#![allow(dead_code, clippy::disallowed_methods)]

#[path = "../../tests/support/assertions.rs"]
mod assertions;
mod bridging;
mod clocked_redis;
mod fixtures;
#[path = "../../tests/support/process.rs"]
mod process;
#[path = "../../tests/support/project.rs"]
mod project;
#[path = "../../tests/support/redis.rs"]
mod redis;
mod seeds;
#[path = "../../tests/support/waiting.rs"]
mod waiting;

pub use self::redis::Redis;
pub use assertions::{assert_contains, seeded};
pub use bridging::{pass_replies, pass_request};
pub use clocked_redis::{ClockedRedis, START, commands};
pub use fixtures::{SharedBuckets, check, config, request, send};
use process::{Process, free_port, program};
use project::project;
pub use project::yaml;
pub use seeds::for_each_seed;
use waiting::eventually;
