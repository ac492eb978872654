//! Markdown tables, whose rows are measured only if they are asked for.

use std::fmt::{self, Display};

#[derive(Default)]
pub struct Report {
    words: Vec<String>,
    title: &'static str,
    /// Printed with the table's first row.
    head: Option<String>,
    pub has_rows: bool,
}

impl Report {
    pub fn new<'a>(words: impl Iterator<Item = &'a String>) -> Self {
        Self { words: words.map(|it| it.to_lowercase()).collect(), ..Self::default() }
    }

    pub fn table(&mut self, title: &'static str, columns: &[&str]) {
        let (names, rule) = (columns.join(" | "), " --- |".repeat(columns.len()));
        (self.title, self.head) = (title, Some(format!("\n## {title}\n\n| {names} |\n|{rule}")));
    }

    /// `cells` gives nothing if a program that it needs is missing.
    pub fn row(&mut self, name: &str, cells: impl FnOnce() -> Option<String>) {
        let text = format!("{} {name}", self.title).to_lowercase();
        if self.words.iter().all(|word| text.contains(word)) {
            self.head.take().inspect(|head| println!("{head}"));
            println!("| {name} | {} |", cells().unwrap_or("not installed".into()));
            self.has_rows = true;
        }
    }
}

pub struct Spread {
    pub median: f64,
    quartiles: [f64; 2],
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (count, quarter) = (values.len(), values.len() / 4);
        Self {
            median: values[count / 2],
            quartiles: [values[quarter], values[count - 1 - quarter]],
        }
    }
}

impl Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, Self { median, quartiles: [low, high] }) =
            (out.precision().unwrap_or(2), self);
        write!(out, "{median:.digits$} ({low:.digits$}–{high:.digits$})")
    }
}
