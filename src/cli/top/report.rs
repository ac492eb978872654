//! What `top` prints.

use anyhow::Result;
use serde::Serialize;

use crate::cli::census::Found;
use crate::cli::output::{self, count, csv_text, lines, paragraphs, rule_label, table, time_left};
use crate::cli::shares::{ShownShare, share_table};
use crate::cli::shown_quota::ShownQuota;
use crate::money::Quantity;

pub const CSV_HEAD: &str =
    "time,kind,rule,shadow,client,used,limit,limit_is_known,seconds_left,key\n";

#[derive(Serialize)]
pub struct Report {
    pub time: String,
    pub counters: Vec<CounterRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<ShownShare>,
    pub bans: Vec<BanRow>,
    pub total_counters: u64,
    pub total_bans: u64,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Holder {
    pub rule: String,
    pub shadow: bool,
    /// Safe to print as it is.
    pub client: String,
    pub key: String,
}

#[derive(Serialize)]
pub struct CounterRow {
    #[serde(flatten)]
    pub holder: Holder,
    /// Unset if the client is now unlimited, or has used more than any limit that could be guessed.
    #[serde(flatten)]
    pub quota: Option<ShownQuota>,
    /// False if the quota depends on something that the key does not tell, and is a guess.
    pub limit_is_known: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<&'static str>,
    pub used: Quantity,
    pub remaining: Option<Quantity>,
    pub percent: Option<u64>,
    pub reset_seconds: u64,
}

#[derive(Serialize)]
pub struct BanRow {
    #[serde(flatten)]
    pub holder: Holder,
    pub ban_seconds: u64,
}

impl Holder {
    pub fn of(found: &Found) -> Self {
        Self {
            rule: found.rule.name.clone(),
            shadow: found.client.attributes.config.is_shadow(found.id),
            client: found.describe(),
            key: found.counter.as_str().to_owned(),
        }
    }

    fn shown_rule(&self) -> String {
        rule_label(&self.rule, self.shadow)
    }
}

impl Report {
    pub fn json(&self, is_indented: bool) -> Result<String> {
        if is_indented { output::json(self) } else { Ok(serde_json::to_string(self)? + "\n") }
    }

    /// The client comes last, since its width is the client's choice.
    pub fn text(&self) -> String {
        let counter = |it: &CounterRow| {
            let limit = match (&it.quota, it.limit_is_known) {
                (Some(quota), true) => quota.to_string(),
                (Some(quota), false) => format!("{quota} ?"),
                (None, true) => "unlimited".to_owned(),
                (None, false) => "?".to_owned(),
            };
            [
                it.holder.shown_rule(),
                it.percent.map_or("-".to_owned(), |percent| format!("{percent}%")),
                it.used.to_string(),
                limit,
                time_left(it.reset_seconds),
                it.holder.client.clone(),
            ]
        };
        let ban = |it: &BanRow| {
            [it.holder.shown_rule(), time_left(it.ban_seconds), it.holder.client.clone()]
        };
        let guess = self.counters.iter().any(|it| !it.limit_is_known).then_some(
            "? marks a guess: the client's own limit depends on more than its key tells",
        );
        let totals = format!(
            "{} in use, and {}",
            count(self.total_counters as usize, "counter", "counters"),
            count(self.total_bans as usize, "ban", "bans")
        );
        let notes = guess.into_iter().chain(self.notes.iter().map(String::as_str));
        let sections = [
            table(
                ["RULE", "FULL", "USED", "LIMIT", "RESET", "CLIENT"],
                self.counters.iter().map(counter),
            ),
            share_table(&self.shares),
            table(["RULE", "BANNED FOR", "CLIENT"], self.bans.iter().map(ban)),
            lines([totals].into_iter().chain(notes.map(|note| format!("note: {note}")))),
        ];
        paragraphs(sections)
    }

    /// Without [`CSV_HEAD`].
    pub fn csv_rows(&self) -> Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let counters = self.counters.iter().map(|it| {
            let limit = it.quota.as_ref().map(|quota| quota.limit.number());
            (
                "counter",
                &it.holder,
                (Some(it.used.number()), limit, Some(it.limit_is_known), it.reset_seconds),
            )
        });
        let bans =
            self.bans.iter().map(|it| ("ban", &it.holder, (None, None, None, it.ban_seconds)));
        let holders = Vec::from_iter(self.shares.iter().map(|it| Holder {
            rule: it.rule.clone(),
            shadow: it.shadow,
            client: it.client.clone(),
            key: it.key.clone(),
        }));
        let shares = self.shares.iter().zip(&holders).map(|(it, holder)| {
            (
                "share",
                holder,
                (Some(it.used.number()), Some(it.share.number()), None, it.reset_seconds),
            )
        });
        for (kind, Holder { rule, shadow, client, key }, figures) in
            counters.chain(shares).chain(bans)
        {
            csv.serialize((
                &self.time,
                kind,
                csv_text(rule),
                shadow,
                csv_text(client),
                figures,
                csv_text(key),
            ))?;
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }
}
