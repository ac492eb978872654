//! Results as JSON, or as text for a person.

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::algorithm::Unit;
use crate::config::{Amount, Config, Dynamic, Formula, Rule};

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

/// Returns whether anybody still reads. A reader that has had enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<bool> {
    let mut out = io::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// Stops a command whose output nobody reads any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Unread;

/// A line on standard error, in one write, since Envoy can share that. Unlike `eprintln!`, it does not
/// end a long-running process whose log has lost its reader.
pub fn tell(line: &str) {
    let _ = io::stderr().write_all([line, "\n"].concat().as_bytes());
}

pub fn json(result: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(result)? + "\n")
}

/// In its two largest units, as in `5d 16h`.
pub fn time_left(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    let units = [(days, 'd'), (hours, 'h'), (minutes, 'm'), (seconds % 60, 's')];
    let largest = units.iter().skip_while(|(count, _)| *count == 0).take(2);
    let shown: Vec<_> =
        largest.filter(|it| it.0 > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if shown.is_empty() { "0s".to_owned() } else { shown.join(" ") }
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

/// With a blank line between those that are not empty.
pub fn paragraphs(texts: impl IntoIterator<Item = String>) -> String {
    texts.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn rule_label(name: &str, is_shadow: bool) -> String {
    [name, if is_shadow { " (shadow)" } else { "" }].concat()
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn calendar_unit(unit: Unit) -> String {
    format!("calendar {unit:?}").to_lowercase()
}

/// A spreadsheet would run a cell that starts with one of these as a formula.
pub fn csv_text(cell: &str) -> String {
    [if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" }, cell].concat()
}

pub fn amount<T: Amount>(config: &Config, rule: &Rule, dynamic: &Dynamic<T>) -> String {
    let (mut formula, mut text) = (&**dynamic, String::new());
    loop {
        let (word, attribute, default) = match formula {
            Formula::Constant(packed) => return text + &T::unpack(*packed).shown(rule.measure),
            Formula::From { attribute, default, .. } => ("from", *attribute, &**default),
            Formula::By(by) => ("by", by.cases.attribute, &by.default),
        };
        text += &format!("{word} {}, else ", config.attributes.name(attribute));
        formula = default;
    }
}

pub fn settle(config: &Config, rule: &Rule) -> Option<String> {
    let settle = rule.settle.as_ref()?;
    Some(if rule.is_priced() { "the usage's price".into() } else { amount(config, rule, settle) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_has_its_two_largest_units() {
        let shown = [0, 8, 60, 61, 3600, 3659, 7199, 86_460, 492_143].map(super::time_left);
        assert_eq!(shown, ["0s", "8s", "1m", "1m 1s", "1h", "1h", "1h 59m", "1d", "5d 16h"]);
    }
}
