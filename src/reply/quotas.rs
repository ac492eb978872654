//! The answer on `quota_path`.

use crate::config::Config;
use crate::order::sort;
use crate::verdict::Verdict;

/// Nothing if a counter could not be read.
pub fn quota_document(config: &Config, verdict: &Verdict) -> Option<String> {
    let mut rows = Vec::with_capacity(verdict.checks.len());
    let is_shown = |rule| config.policy_of(rule).is_some_and(|policy| policy.shows_quotas());
    for (check, result) in verdict.each().filter(|(check, _)| is_shown(check.rule)) {
        let (reading, name) = (result.reading()?, config.rule_name(check.rule));
        let (quota, measure) = (&check.quota, config.measure(check.rule));
        let [limit, used, remaining, granted] =
            [reading.limit(quota), reading.own_usage(), reading.remaining(quota), reading.granted]
                .map(|amount| measure.of(amount).number());
        let reset = reading.own_reset(quota).whole_seconds();
        let mut row = format!(
            r#"{{"rule":"{name}","limit":{limit},"used":{used},"remaining":{remaining},"reset":{reset}"#
        );
        row.extend((reading.granted > 0).then(|| format!(r#","granted":{granted}"#)));
        row.extend(measure.currency().map(|it| format!(r#","currency":"{it}""#)));
        row.extend([if reading.is_banned() { r#","banned":true"# } else { "" }, "}"]);
        rows.push((check.rule, row));
    }
    sort(&mut rows);
    let rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    Some(format!(r#"{{"rules":[{}]}}"#, rows.join(",")))
}
