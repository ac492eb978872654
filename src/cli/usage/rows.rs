//! What `usage` prints, as it comes.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use crate::algorithm::Quota;
use crate::cli::census::Found;
use crate::cli::output::{Unread, count, csv_text, print};
use crate::config::Rule;
use crate::money::Quantity;
use crate::time::Timestamp;

#[derive(Serialize)]
pub struct Row {
    /// Safe to print as it is.
    client: String,
    used: Quantity,
    /// What the policy gives the client today, with the window's grant. Unset if it is unlimited or not known.
    limit: Option<Quantity>,
    granted: Quantity,
    start: Option<String>,
    end: Option<String>,
    pub key: String,
    #[serde(skip)]
    knows_limit: bool,
}

impl Row {
    pub fn new(
        found: &Found,
        quota: Option<Quota>,
        (used, granted): (u64, u64),
        window: Option<Range<Timestamp>>,
    ) -> Self {
        let (measure, knows_limit) = (found.rule.measure, found.client.knows_limit(found.rule));
        let shown = |Timestamp(time)| jiff::Timestamp::from_millisecond(time.cast_signed()).ok();
        let [start, end] = [window.as_ref().map(|it| it.start), window.map(|it| it.end)]
            .map(|time| Some(format!("{:.0}", shown(time?)?)));
        Self {
            client: found.describe(),
            used: measure.of(used),
            limit: quota.filter(|_| knows_limit).map(|it| measure.of(it.limit + granted)),
            granted: measure.of(granted),
            start,
            end,
            key: found.counter.as_str().to_owned(),
            knows_limit,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    Table,
    Csv,
    /// One document, so that a report that was cut off does not parse.
    Json,
}

pub struct Writer {
    style: Style,
    /// Until the first page is printed, so that nothing is if Redis is out of reach.
    head: Option<String>,
    rows: usize,
    unknown_limits: usize,
}

/// Widths are fixed, since no row waits for another. The client's is its own choice, so it comes last.
fn table_line([used, limit, granted, start, end, client]: [&str; 6]) -> String {
    format!("{used:<15} {limit:<15} {granted:<10} {start:<21} {end:<21} {client}\n")
}

impl Writer {
    pub fn new(style: Style, rule: &Rule) -> Self {
        let head = match style {
            Style::Table => table_line(["USED", "LIMIT", "GRANTED", "START", "END", "CLIENT"]),
            Style::Csv => "client,used,limit,granted,start,end,key\n".to_owned(),
            Style::Json => {
                let (name, currency) = (json!(rule.name), json!(rule.measure.currency()));
                format!(r#"{{"rule":{name},"currency":{currency},"clients":["#)
            }
        };
        Self { style, head: Some(head), rows: 0, unknown_limits: 0 }
    }

    pub fn write(&mut self, rows: &[Row]) -> Result<()> {
        let mut text = self.head.take().unwrap_or_default();
        let mut csv = csv::Writer::from_writer(Vec::new());
        for row @ Row { client, used, limit, granted, start, end, key, knows_limit } in rows {
            match self.style {
                Style::Table => {
                    let none = if *knows_limit { "unlimited" } else { "?" };
                    let limit = limit.map_or(none.to_owned(), |limit| limit.to_string());
                    let [start, end] = [start, end].map(|it| it.as_deref().unwrap_or("-"));
                    let [used, granted] = [used, granted].map(Quantity::to_string);
                    text += &table_line([&used, &limit, &granted, start, end, client]);
                }
                Style::Csv => {
                    let amounts = (used.number(), limit.map(Quantity::number), granted.number());
                    csv.serialize((csv_text(client), amounts, start, end, csv_text(key)))?;
                }
                Style::Json => {
                    text += if self.rows == 0 { "\n" } else { ",\n" };
                    text += &serde_json::to_string(row)?;
                }
            }
            self.rows += 1;
            self.unknown_limits += usize::from(!knows_limit);
        }
        ensure!(print(&(text + &String::from_utf8(csv.into_inner()?)?))?, Unread);
        Ok(())
    }

    pub fn note(&self) -> Option<String> {
        let clients = count(self.unknown_limits, "client", "clients");
        (self.unknown_limits > 0)
            .then(|| format!("the limit of {clients} depends on more than a key tells"))
    }

    /// The rest of the output.
    pub fn finish(self) -> String {
        match self.style {
            Style::Table => count(self.rows, "client", "clients") + "\n",
            Style::Csv => String::new(),
            Style::Json => "\n]}\n".to_owned(),
        }
    }
}
