//! A limiter's configuration as text. A large one that is put away goes to shared data, where it is
//! outside the module's heap, and all workers share one copy.

use super::shared_data::{read, write};
use crate::host::policy;
use crate::invariant;

/// Shared data cannot be deleted, and a name for each small text would cost more than it saves.
const LARGE: usize = 16 << 10;
/// As for the memory store, so many races in a row are not lost in practice.
const MAX_ATTEMPTS: usize = 1000;

pub struct Document {
    /// Unset once it is in shared data.
    text: Option<Vec<u8>>,
    /// Of a large text: the entry that holds the number of its users, and then the text if it has any.
    name: Option<String>,
}

impl Document {
    pub fn new(text: Vec<u8>) -> Self {
        let name = (text.len() > LARGE)
            .then(|| format!("document/{}", sha1_smol::Sha1::from(&text).digest()));
        // Compare-and-swap does not guard creation, but the main thread comes here before the workers.
        name.iter()
            .filter(|name| read(name).1.is_none())
            .for_each(|name| _ = write(name, &[], None));
        Self { text: Some(text), name }
    }
}

impl policy::Document for Document {
    fn text(&self) -> Vec<u8> {
        match (&self.text, &self.name) {
            (None, Some(name)) => read(name).0.get(4..).unwrap_or_default().to_vec(),
            (text, _) => text.clone().unwrap_or_default(),
        }
    }

    fn put_away(&mut self) {
        if let Some(name) = &self.name
            && let Some(text) = self.text.take()
        {
            count_users(name, 1, &text);
        }
    }
}

impl Drop for Document {
    fn drop(&mut self) {
        if let (None, Some(name)) = (&self.text, &self.name) {
            count_users(name, -1, &[]);
        }
    }
}

/// `text` is for the first user.
fn count_users(name: &str, change: i32, text: &[u8]) {
    let is_written = |_| {
        let (stored, version) = read(name);
        let (users, text) = stored.split_first_chunk().unwrap_or((&[0; 4], text));
        match u32::from_le_bytes(*users).saturating_add_signed(change) {
            0 => write(name, &[], version),
            users => write(name, &[&users.to_le_bytes(), text].concat(), version),
        }
    };
    if !(0..MAX_ATTEMPTS).any(is_written) {
        invariant::broken("shared data can be written");
    }
}
