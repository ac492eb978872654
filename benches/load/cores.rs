//! Which core a process runs on. Its children start on the same.

use std::process::Command;
use std::sync::LazyLock;

use crate::support::Output;

#[derive(Clone, Copy)]
pub enum Cores {
    OfEnvoys,
    /// For the load, the upstream, Redis and Limitador.
    OfTheRest,
    Both,
}

/// Read before the benchmark pins itself.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|it| it.strip_prefix("Cpus_allowed_list:")).unwrap();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        first.parse::<usize>().unwrap()..=last.parse().unwrap()
    };
    list.trim().split(',').flat_map(range).collect()
});

pub fn pin(process: u32, cores: Cores) {
    let [first, .., last] = ALLOWED[..] else { panic!("the benchmark needs two cores") };
    let list = match cores {
        Cores::OfEnvoys => first.to_string(),
        Cores::OfTheRest => last.to_string(),
        Cores::Both => format!("{first},{last}"),
    };
    Output::of(Command::new("taskset").args(["-a", "-c", "-p", &list, &process.to_string()])).ok();
}
