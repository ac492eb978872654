//! Real servers on loopback, and clients for them. Each suite uses a part of this.

#![allow(dead_code, unused_imports, clippy::disallowed_methods)]

mod certificates;
mod cluster;
mod command;
mod envoy;
mod http;
mod load;
mod process;
mod redis;
mod upstream;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use certificates::Certificates;
pub use cluster::Cluster;
pub use command::{Output, PolicyFile, slidegate};
pub use envoy::{Envoy, EnvoyBuilder, http_filters, manager};
pub use http::{Client, Response, curl};
pub use load::{Load, Tally, flood, flood_each};
pub use process::{Process, free_port, program, search_path};
pub use redis::{EXACT, Redis, section};
pub use upstream::Upstream;

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The files of a project folder that end in `extension`. There must be some.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = project(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> =
        all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    assert!(!found.is_empty(), "{folder} has no .{extension} file");
    found
}

pub fn yaml(text: &str) -> serde_json::Value {
    serde_saphyr::from_str(text).unwrap()
}

pub fn now() -> Instant {
    Instant::now()
}

pub fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

pub fn sleep(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

#[track_caller]
pub fn within(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = now();
    while !holds() {
        assert!(start.elapsed().as_secs() < seconds, "not within {seconds} s: {what}");
        sleep(20);
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(60, what, holds);
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Seeded, so that a failure repeats.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
