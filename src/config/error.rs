//! What is wrong with a document, and where.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub path: String,
    pub message: String,
}

impl ConfigError {
    /// `path` is relative to the part being validated, and empty for that part itself.
    pub fn at(path: impl Display, message: impl Display) -> Self {
        Self { path: path.to_string(), message: message.to_string() }
    }

    /// Not generic, so that the module has it once.
    #[inline(never)]
    fn inside(self, field: &dyn Display) -> Self {
        let Self { path, message } = self;
        let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
        Self { path: format!("{field}{dot}{path}"), message }
    }
}

impl serde::de::Error for ConfigError {
    fn custom<T: Display>(message: T) -> Self {
        Self::at("", message)
    }
}

impl Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.path.is_empty() { "" } else { ": " };
        // Field names and values come from the user, and the message must stay one log line.
        out.write_str(&printable(&format!("{}{separator}{}", self.path, self.message)))
    }
}

/// Escapes control characters, so that anybody's text stays one line and cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let escaped =
        |it: char| if it.is_control() { it.escape_debug().to_string() } else { it.into() };
    text.chars().map(escaped).collect()
}

pub type Result<T> = std::result::Result<T, ConfigError>;

/// Adds the enclosing field to an error's path.
pub trait Within<T> {
    fn within(self, field: impl Display) -> Result<T>;
}

impl<T> Within<T> for Result<T> {
    fn within(self, field: impl Display) -> Result<T> {
        self.map_err(|error| error.inside(&field))
    }
}

impl<T> Within<T> for std::result::Result<T, String> {
    fn within(self, field: impl Display) -> Result<T> {
        self.map_err(|message| ConfigError::at(field, message))
    }
}

pub fn ensure(holds: bool, path: impl Display, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(ConfigError::at(path, message)) }
}
