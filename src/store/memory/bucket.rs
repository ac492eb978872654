//! A size-capped run of counters, as bytes. It never leaves the Envoy process.

use crate::store::grant::Priority;
use crate::time::Timestamp;

pub const BUCKET_BYTES: usize = 8192;
const HEADER_BYTES: usize = 16 + 8 + 2 + 2;

#[derive(Clone, Copy, PartialEq)]
pub struct Entry<'a> {
    pub fingerprint: [u8; 16],
    pub expires: Timestamp,
    /// The entry with the least is evicted first.
    pub worth: u16,
    pub state: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Evicting a counter gives its client a fresh limit, which matters more the nearer it is to
    /// that limit.
    pub fn worth(used: u64, capacity: u64, priority: Priority) -> u16 {
        match priority {
            Priority::Low => 0,
            Priority::Normal => 1 + (used.min(capacity) * 10_000 / capacity.max(1)) as u16,
        }
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (fingerprint, rest) = bytes.split_first_chunk()?;
        let (expires, rest) = rest.split_first_chunk()?;
        let (worth, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let state;
        (state, *bytes) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        let (expires, worth) =
            (Timestamp(u64::from_le_bytes(*expires)), u16::from_le_bytes(*worth));
        Some(Self { fingerprint: *fingerprint, expires, worth, state })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.fingerprint);
        out.extend(self.expires.0.to_le_bytes());
        out.extend(self.worth.to_le_bytes());
        out.extend((self.state.len() as u16).to_le_bytes());
        out.extend(self.state);
    }

    fn size(&self) -> usize {
        HEADER_BYTES + self.state.len()
    }
}

/// The entries that have not expired, least recently written first.
pub fn entries(mut bucket: &[u8], now: Timestamp) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || Entry::read(&mut bucket)).filter(move |entry| now < entry.expires)
}

/// The bucket with `entry` in it. Nothing if an entry of low priority would displace a normal one.
pub fn with_entry(bucket: &[u8], entry: Entry, now: Timestamp) -> Option<Vec<u8>> {
    let mut kept: Vec<_> =
        entries(bucket, now).filter(|it| it.fingerprint != entry.fingerprint).collect();
    let mut size = kept.iter().map(Entry::size).sum::<usize>() + entry.size();
    // The largest table of shares can be a little more than a bucket by itself.
    while size > BUCKET_BYTES && !kept.is_empty() {
        // Of equals the newest goes. A client that makes up identities then displaces its own
        // counters, and not the older ones of others.
        let (index, least) = kept.iter().enumerate().rev().min_by_key(|(_, other)| other.worth)?;
        if entry.worth == 0 && least.worth > 0 {
            return None;
        }
        size -= kept.remove(index).size();
    }
    let mut bytes = Vec::with_capacity(size);
    kept.iter().chain([&entry]).for_each(|entry| entry.write(&mut bytes));
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients 0, 1, 2… arrive in turn, each having used this much of 10. Four fit in a bucket.
    fn survivors(used: &[u64]) -> Vec<u8> {
        survivors_by_size(used.iter().map(|&used| (used, BUCKET_BYTES / 4)))
    }

    fn survivors_by_size(clients: impl IntoIterator<Item = (u64, usize)>) -> Vec<u8> {
        let bucket = (0..).zip(clients).fold(Vec::new(), |bucket, (client, (used, size))| {
            let state = &vec![0; size - HEADER_BYTES];
            let worth = Entry::worth(used, 10, Priority::Normal);
            let entry = Entry { fingerprint: [client; 16], expires: Timestamp(1), worth, state };
            with_entry(&bucket, entry, Timestamp::EPOCH).unwrap()
        });
        entries(&bucket, Timestamp::EPOCH).map(|entry| entry.fingerprint[0]).collect()
    }

    #[test]
    fn a_full_bucket_drops_the_least_used() {
        assert_eq!(survivors(&[10, 9, 10, 10, 1, 1]), [0, 2, 3, 5]);
    }

    #[test]
    fn among_counters_at_their_limit_a_spray_displaces_only_the_newest() {
        assert_eq!(survivors(&[10; 8]), [0, 1, 2, 7]);
    }

    #[test]
    fn a_counter_at_its_limit_goes_when_the_lesser_ones_do_not_make_room() {
        let (small, large) = (BUCKET_BYTES / 4, BUCKET_BYTES / 2);
        let clients = [(10, small), (10, small), (10, small), (1, small), (1, large)];
        assert_eq!(survivors_by_size(clients), [0, 1, 4]);
    }
}
