//! What the crate's own tests share. The real Redis is the one that the suites in `tests/` use.
//!
//! `cargo fuzz` builds this too, but without what needs a dev-dependency.

#![allow(dead_code, clippy::disallowed_methods)]
#![cfg_attr(not(test), allow(unused_imports))]

#[cfg(test)]
#[path = "../../tests/support/assertions.rs"]
mod assertions;
mod bridging;
#[cfg(test)]
mod clocked_redis;
mod fixtures;
#[cfg(test)]
#[path = "../../tests/support/process.rs"]
mod process;
#[path = "../../tests/support/project.rs"]
mod project;
#[cfg(test)]
#[path = "../../tests/support/redis.rs"]
mod redis;
mod seeds;
#[path = "../../tests/support/waiting.rs"]
mod waiting;

#[cfg(test)]
pub use self::redis::Redis;
#[cfg(test)]
pub use assertions::{assert_contains, seeded};
pub use bridging::{pass_replies, pass_request, send};
#[cfg(test)]
pub use clocked_redis::{ClockedRedis, commands};
pub use fixtures::{START, SharedBuckets, arrival, check, config, request, response};
#[cfg(test)]
use process::{Process, free_port, program};
use project::project;
pub use project::yaml;
pub use seeds::for_each_seed;
use waiting::eventually;

#[test]
fn nothing_listens_on_a_free_port_while_another_thread_starts_programs() {
    let starter = std::thread::spawn(|| {
        (0..200).for_each(|_| assert!(program("TRUE", "true").status().unwrap().success()));
    });
    for _ in (0..2000).take_while(|_| !starter.is_finished()) {
        assert!(std::net::TcpStream::connect(("127.0.0.1", free_port())).is_err());
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
    starter.join().unwrap();
}
