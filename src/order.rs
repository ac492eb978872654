//! Sorting, for code that goes into the module.
//!
//! The standard library's sorts are compiled anew for each type and comparison, at up to 9 KB each,
//! and Envoy's start time and memory follow the module's size. Here all callers share one.

use std::cmp::Ordering;

/// Equal items keep their order.
pub fn sort_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    if items.is_sorted_by(|one, next| compare(one, next).is_le()) {
        return;
    }
    let by_place = |one: usize, other: usize| {
        items
            .get(one)
            .zip(items.get(other))
            .map_or(Ordering::Equal, |(one, other)| compare(one, other))
    };
    for (one, other) in swaps(items.len(), &by_place).into_iter().enumerate() {
        items.swap(one, other);
    }
}

pub fn sort<T: Ord>(items: &mut [T]) {
    sort_by(items, T::cmp);
}

/// For each place in turn, the place whose item must be swapped into it.
#[inline(never)]
fn swaps(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut places: Vec<usize> = (0..length).collect();
    places.sort_unstable_by(|one, other| compare(*one, *other).then(one.cmp(other)));
    for done in 0..length {
        let (earlier, rest) = places.split_at_mut(done);
        // An item that stood in an earlier place has been swapped out of it since.
        while let Some(place) = rest.first_mut()
            && let Some(moved_to) = earlier.get(*place)
        {
            *place = *moved_to;
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn it_agrees_with_the_standard_stable_sort(mut items in vec(any::<(u8, u8)>(), 0..90)) {
            items.iter_mut().for_each(|(key, _): &mut (u8, u8)| *key %= 9);
            let mut expected: Vec<(u8, u8)> = items.clone();
            expected.sort_by_key(|(key, _)| *key);
            super::sort_by(&mut items, |one: &(u8, u8), other| one.0.cmp(&other.0));
            assert_eq!(items, expected);
        }
    }
}
