//! Throughput as a bar chart, for `docs/throughput.svg`.

use crate::cases::CASES;
use crate::report::throughput;
use crate::samples::Samples;
use crate::support::Build;

const UNIT_WIDTH: f64 = 220.0;
const ROW_HEIGHT: usize = 24;

pub fn write(samples: &Samples) {
    let saturating =
        CASES.iter().filter(|case| case.traffic.connections == 64 && case.build == Build::Current);
    let bars = saturating
        .filter_map(|case| Some((case.name, throughput(samples, case.name, "no filter")?.median)));
    let mut body = vec![
        r#"<text x="10" y="20" font-weight="bold">Throughput, with no filter as 1</text>"#
            .to_owned(),
    ];
    for (name, ratio) in bars {
        let (top, width) = (10 + body.len() * ROW_HEIGHT, ratio * UNIT_WIDTH);
        let colour = if name.contains("slidegate") { "#1f6feb" } else { "#8c959f" };
        body.push(format!(
            r#"<g transform="translate(220 {top})"><text x="-8" y="13" text-anchor="end">{name}</text><rect width="{width:.0}" height="17" fill="{colour}"/><text x="{:.0}" y="13">{ratio:.2}</text></g>"#,
            width + 6.0
        ));
    }
    let svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        16 + body.len() * ROW_HEIGHT,
        body.join("\n")
    );
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("throughput.svg");
    std::fs::write(&path, svg).unwrap();
    eprintln!("the chart is in {}", path.display());
}
