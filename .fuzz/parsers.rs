//! Hands the targets in `src/fuzzing/` to libFuzzer.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use slidegate::fuzzing;

fuzz_target!(|input: &[u8]| fuzzing::run(input));

// Now and then a sample takes an input's place, so no corpus needs to be kept.
fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if !seed.is_multiple_of(32) {
        return fuzzer_mutate(input, size, max_size);
    }
    let sample = fuzzing::sample(seed.into());
    let size = sample.len().min(max_size);
    input[..size].copy_from_slice(&sample[..size]);
    size
});
