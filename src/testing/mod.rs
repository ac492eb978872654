//! What the crate's own tests share. The real Redis is the one that the suites in `tests/` use.

#![allow(dead_code, clippy::disallowed_methods)]

#[path = "../../tests/support/assertions.rs"]
mod assertions;
mod fixtures;
#[path = "../../tests/support/process.rs"]
mod process;
#[path = "../../tests/support/project.rs"]
mod project;
#[path = "../../tests/support/redis.rs"]
mod redis;
#[path = "../../tests/support/waiting.rs"]
mod waiting;

pub use self::redis::Redis;
pub use assertions::{assert_contains, seeded};
pub use fixtures::{SharedBuckets, check, config, request, send};
use process::{Process, free_port, program};
use project::project;
pub use project::yaml;
use waiting::eventually;
