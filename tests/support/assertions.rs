//! Assertions and property tests.

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// There must be one finding for each pattern, in which `…` stands for any text.
#[track_caller]
pub fn assert_findings(findings: &[String], patterns: &[&str]) {
    let fits = |(finding, pattern): (&String, &&str)| {
        let pattern = format!("^{}", regex::escape(pattern).replace('…', ".*"));
        regex::Regex::new(&pattern).unwrap().is_match(finding)
    };
    let all_fit = findings.len() == patterns.len() && findings.iter().zip(patterns).all(fits);
    assert!(all_fit, "expected {patterns:#?}, found {findings:#?}");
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
