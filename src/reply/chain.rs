//! Several limiters in one filter chain, such as a platform's and a team's.
//!
//! A response passes them from the last to the first, and each would overwrite the headers of the
//! one before. Nothing in a header shows whether it is a limiter's or the upstream's, and they can be
//! in different VMs. So they keep a note in filter state, whose text other releases of the module
//! must be able to read.

use std::fmt::{self, Display};

use crate::verdict::Room;

/// What the later limiters have told the client.
pub struct Told {
    is_refused: bool,
    /// For each set of headers, by the name of its first.
    rooms: Vec<(String, Room)>,
}

impl Told {
    /// As it stands when a limiter has decided a request.
    pub fn new(is_refused: bool) -> Self {
        Self { is_refused, rooms: Vec::new() }
    }

    /// From what [`Display`] writes.
    pub fn parse(text: &str) -> Self {
        let room = |line: &str| {
            let mut words = line.split(' ');
            let name = words.next()?.to_owned();
            let mut number = || words.next()?.parse().ok();
            Some((name, Room([number()?, number()?, number()?])))
        };
        let rooms = text.split('\n').filter_map(room).collect();
        Self { is_refused: text.starts_with("refused"), rooms }
    }

    /// Whether a rule with this much room takes over a set of headers. If so, that is noted.
    pub fn claim(&mut self, name: &str, room: Room) -> bool {
        match self.rooms.iter_mut().find(|(known, _)| known == name) {
            _ if self.is_refused => return false,
            Some((_, least)) if *least <= room => return false,
            Some((_, least)) => *least = room,
            None => self.rooms.push((name.to_owned(), room)),
        }
        true
    }
}

impl Display for Told {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.is_refused { "refused" } else { "admitted" })?;
        self.rooms.iter().try_for_each(|(name, Room([in_flight, remaining, reset]))| {
            write!(out, "\n{name} {in_flight} {remaining} {reset}")
        })
    }
}
