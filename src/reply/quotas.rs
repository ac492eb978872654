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
        let row = format!(
            r#"{{"rule":"{name}","limit":{},"used":{},"remaining":{},"reset":{}{}}}"#,
            check.quota.limit,
            reading.used,
            reading.remaining(&check.quota),
            reading.reset.whole_seconds(),
            if reading.is_banned() { r#","banned":true"# } else { "" },
        );
        rows.push((check.rule, row));
    }
    sort(&mut rows);
    let rows: Vec<_> = rows.into_iter().map(|(_, row)| row).collect();
    Some(format!(r#"{{"rules":[{}]}}"#, rows.join(",")))
}
