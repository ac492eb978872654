//! Results as JSON, or as text for a person.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::algorithm::{Algorithm, Calendar, Quota};
use crate::config::{Amount, Config, Dynamic, Period};

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn show<T: Serialize>(
        &self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<String> {
        if self.json { json(result) } else { Ok(text(result)) }
    }
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json(result: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(result)? + "\n")
}

/// Aligned columns, or nothing if there are no rows.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(head).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n" }
}

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn calendar_unit(unit: Calendar) -> String {
    format!("calendar {unit:?}").to_lowercase()
}

/// A quota, with the names that the policy file uses.
#[derive(Serialize)]
pub struct ShownQuota {
    algorithm: &'static str,
    limit: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire_after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<u64>,
}

impl From<Quota> for ShownQuota {
    fn from(Quota { algorithm, limit, period }: Quota) -> Self {
        let period = Some(Period(period).to_string());
        let plain = Self {
            algorithm: "fixed_window",
            limit,
            period,
            expire_after: None,
            burst: None,
            queue: None,
        };
        match algorithm {
            Algorithm::SlidingWindow => Self { algorithm: "sliding_window", ..plain },
            Algorithm::FixedWindow | Algorithm::Ban => plain,
            Algorithm::Calendar(unit) => Self { period: Some(calendar_unit(unit)), ..plain },
            Algorithm::TokenBucket { burst } => {
                Self { algorithm: "token_bucket", burst: Some(burst), ..plain }
            }
            Algorithm::LeakyBucket { queue } => {
                Self { algorithm: "leaky_bucket", queue: Some(queue), ..plain }
            }
            Algorithm::InFlight => {
                Self { algorithm: "in_flight", period: None, expire_after: plain.period, ..plain }
            }
        }
    }
}

impl std::fmt::Display for ShownQuota {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.limit == 0 {
            return out.write_str("0 (refuses all)");
        }
        let Some(period) = &self.period else { return write!(out, "{} in flight", self.limit) };
        write!(out, "{} per {period}", self.limit)?;
        self.burst.map_or(Ok(()), |burst| write!(out, ", burst {burst}"))?;
        self.queue.map_or(Ok(()), |queue| write!(out, ", queue {queue}"))
    }
}

pub fn amount<T: Amount>(config: &Config, dynamic: &Dynamic<T>) -> String {
    let (word, attribute, default) = match dynamic {
        Dynamic::Constant(constant) => return constant.to_string(),
        Dynamic::From { attribute, default } => ("from", *attribute, default),
        Dynamic::By { cases, default, .. } => ("by", cases.attribute, default),
    };
    format!("{word} {}, else {}", config.attributes.name(attribute), amount(config, default))
}
