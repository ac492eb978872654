//! Throughput as a bar chart, for `docs/throughput.svg`.

use crate::cases::Group;
use crate::samples::Samples;
use crate::support::Build;

const UNIT_WIDTH: f64 = 500.0;
const ROW_HEIGHT: usize = 24;
const TITLES: [(&str, &str); 2] = [("even", "5,000 clients"), ("hot", "One hot client")];

pub fn write(results: &[(&Group, Samples)]) {
    let mut body = Vec::new();
    for (group, samples) in results {
        let Some((_, title)) = TITLES.iter().find(|(name, _)| *name == group.name) else {
            continue;
        };
        let top = 24 + body.len() * ROW_HEIGHT;
        body.push(format!(
            r#"<text x="10" y="{top}" font-weight="bold">{title}: throughput, with no filter as 1</text>"#
        ));
        for name in group.cases.iter().filter(|it| it.build == Build::Current).map(|it| it.name) {
            let Some(ratio) = samples.throughput(name, "no filter").map(|it| it.median) else {
                continue;
            };
            let (top, width) = (10 + body.len() * ROW_HEIGHT, ratio * UNIT_WIDTH);
            let colour = if name.contains("slidegate") { "#1f6feb" } else { "#8c959f" };
            body.push(format!(
                r#"<g transform="translate(220 {top})"><text x="-8" y="13" text-anchor="end">{name}</text><rect width="{width:.0}" height="17" fill="{colour}"/><text x="{:.0}" y="13">{ratio:.2}</text></g>"#,
                width + 6.0
            ));
        }
    }
    if body.is_empty() {
        return;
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
