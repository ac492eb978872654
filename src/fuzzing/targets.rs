//! All targets behind one kind of input: a byte that picks one, two for its random choices, and
//! then what it parses.

use fastrand::Rng;

use super::mutator::mutate;
use super::{bodies, replies, requests, stored};

type Target = (fn(&[u8], &mut Rng), &'static [&'static [u8]]);

/// Each with its samples.
fn targets() -> [Target; 11] {
    [
        (replies::resp, replies::REPLIES),
        (replies::bridge, &[replies::CALL]),
        (replies::engine, replies::REPLIES),
        (requests::path, requests::PATHS),
        (requests::query_and_cookie, requests::PAIRS),
        (requests::address, requests::ADDRESSES),
        (stored::shared_data, &*stored::STATES),
        (requests::path_parameter, requests::PATHS),
        (requests::list, requests::LISTS),
        (bodies::request, bodies::REQUESTS),
        (bodies::response, bodies::RESPONSES),
    ]
}

pub fn run(input: &[u8]) {
    let Some((&[target, low, high], input)) = input.split_first_chunk() else { return };
    if let Some((test, _)) = targets().get(usize::from(target)) {
        test(input, &mut Rng::with_seed(u16::from_le_bytes([low, high]).into()));
    }
}

/// An input for [`run`] that is nearly right.
pub fn sample(seed: u64) -> Vec<u8> {
    let (targets, mut rng) = (targets(), Rng::with_seed(seed));
    let target = rng.usize(..targets.len());
    [vec![target as u8, rng.u8(..), rng.u8(..)], mutate(&mut rng, targets[target].1)].concat()
}

#[test]
fn every_target_holds_on_mutated_samples() {
    for (test, samples) in targets() {
        super::mutator::fuzz(samples, test);
    }
}
