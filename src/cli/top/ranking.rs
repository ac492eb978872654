//! The highest of any number of rows, in memory that follows how many are kept.

use std::cmp::Reverse;
use std::collections::HashMap;

pub type Rank = (u128, u64);

pub struct Ranking<T> {
    size: usize,
    /// By key, since `SCAN` can return one twice.
    rows: HashMap<String, (Rank, T)>,
    /// The last of a full list. Nothing that comes after it can get in.
    floor: Option<(Reverse<Rank>, String)>,
    pub total: u64,
}

impl<T> Ranking<T> {
    pub fn new(size: usize) -> Self {
        Self { size, rows: HashMap::new(), floor: None, total: 0 }
    }

    /// Of equal ranks, the first key in the alphabet wins. `row` is called only for one that may stay.
    pub fn add(&mut self, key: &str, rank: Rank, row: impl FnOnce() -> T) {
        let earlier = self.rows.get(key).map(|(rank, _)| *rank);
        self.total += u64::from(earlier.is_none());
        let is_too_low = |(floor, last): &(_, String)| (Reverse(rank), key) > (*floor, last);
        if earlier >= Some(rank) || self.floor.as_ref().is_some_and(is_too_low) {
            return;
        }
        self.rows.insert(key.to_owned(), (rank, row()));
        if self.rows.len() >= 2 * self.size {
            let kept = self.take_highest();
            self.floor = kept.last().map(|(key, (rank, _))| (Reverse(*rank), key.clone()));
            self.rows.extend(kept);
        }
    }

    fn take_highest(&mut self) -> Vec<(String, (Rank, T))> {
        let mut all: Vec<_> = self.rows.drain().collect();
        all.sort_unstable_by(|(a, (one, _)), (b, (other, _))| other.cmp(one).then(a.cmp(b)));
        all.truncate(self.size);
        all
    }

    pub fn into_rows(mut self) -> Vec<T> {
        self.take_highest().into_iter().map(|(_, (_, row))| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_a_full_sort_would_and_each_key_once() {
        let mut rng = fastrand::Rng::with_seed(1);
        for size in [1, 2, 7, 50] {
            let ranks: Vec<_> = (0..500).map(|_| rng.u64(..40)).collect();
            let mut order: Vec<_> = (0..500).chain(0..500).collect();
            rng.shuffle(&mut order);
            let mut ranking = Ranking::new(size);
            for index in order {
                ranking.add(&format!("{index:03}"), (0, ranks[index]), || index);
                assert!(ranking.rows.len() < 2 * size);
            }
            let mut sorted: Vec<_> = (0..500).collect();
            sorted.sort_by_key(|index| Reverse(ranks[*index]));
            assert_eq!(ranking.into_rows(), sorted[..size]);
        }
    }
}
