//! A group's cases, as a Markdown table.

use crate::cases::Group;
use crate::samples::{Sample, Samples, Spread};

pub fn print_cases(group: &Group, samples: &Samples) {
    let baseline = group.cases[0].name;
    println!("\n## {}\n\nMedians, with the quartiles in brackets.\n", group.name);
    println!(
        "| Case | Requests/s | ÷ {baseline} | p50, ms | p99, ms | Added p50, ms | CPU µs per request: Envoy + Redis + service |"
    );
    println!("|{}", " --- |".repeat(7));
    for name in group.cases.iter().map(|case| case.name) {
        let added = samples.paired([name, baseline], |[one, other]| (one.p50 - other.p50) / 1000.0);
        let Some((added, ratio)) = added.zip(samples.throughput(name, baseline)) else { continue };
        let of =
            |figure: fn(&Sample) -> f64| Spread::of(samples.cases[name].iter().map(figure)).median;
        println!(
            "| {name} | {:.0} | {ratio:.2} | {:.2} | {:.2} | {added:.3} | {:.1} + {:.1} + {:.1} |",
            of(|it| it.per_second),
            of(|it| it.p50 / 1000.0),
            of(|it| it.p99 / 1000.0),
            of(|it| it.envoy),
            of(|it| it.redis),
            of(|it| it.service),
        );
    }
}
