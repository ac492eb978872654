//! How long Envoy takes to start, and how much memory it then has.

use crate::cases::Setup;
use crate::samples::Spread;
use crate::setups::policies;
use crate::support::*;
use crate::targets::{Target, print_head, print_row};

const SUBJECTS: [(&str, Option<Build>); 3] =
    [("no filter", None), ("slidegate", Some(Build::Current)), ("release", Some(Build::Release))];

pub fn print(rounds: usize) {
    let redis = Redis::start();
    let start = |(_, build): (&str, Option<Build>)| {
        let policy = policies(Setup::OneRule, 1);
        let builder = match build {
            Some(build) => EnvoyBuilder::mixed(build, build, &(redis.section("") + &policy)),
            None => EnvoyBuilder::new(&policy).edit(|it| _ = http_filters(it).remove(0)),
        };
        let began = now();
        let envoy = builder.start();
        [began.elapsed().as_secs_f64(), envoy.process.resident_kib() as f64 / 1024.0]
    };
    let samples: Vec<_> = (0..rounds).map(|_| SUBJECTS.map(start)).collect();
    println!("\n## start\n\n| Envoy | Start, s | Resident memory, MiB |\n| --- | --- | --- |");
    for (index, (name, _)) in SUBJECTS.into_iter().enumerate() {
        let [time, size] =
            [0, 1].map(|figure| Spread::of(samples.iter().map(|it| it[index][figure])));
        println!("| {name} | {time:.2} | {size:.0} |");
    }
    print_head();
    for (figure, (what, most)) in [("Start time", 0.8), ("Memory", 1.0)].into_iter().enumerate() {
        let ratio = Spread::of(samples.iter().map(|[_, ours, old]| ours[figure] / old[figure]));
        print_row(&format!("{what}: slidegate ÷ release"), Some(ratio), Target::AtMost(most));
    }
    println!(
        "\nThe module has {} bytes.",
        project("dist/slidegate.wasm").metadata().unwrap().len()
    );
}
