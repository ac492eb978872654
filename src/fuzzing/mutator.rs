//! Inputs that are nearly right.

use fastrand::Rng;

/// What these formats give a meaning to, and numbers at their edges.
const TOKENS: &[u8] = b"\r\n|\0|\xff|%|%2e|%2F|%25|..|/|;|,|:|=|&|\"|\\|[|]|*|$|-1|0|65536|9223372036854775807|\
    18446744073709551616|\xc0|\xcf\xff\xff\xff\xff\xff\xff\xff\xff|\xcf\0\x1f\xff\xff\xff\xff\xff\xff|\
    \xcb\x7f\xf8\0\0\0\0\0\0|\xdd\xff\xff\xff\xff|\xc4\xb0|.5|inf|nan|e99|{|}|\\u|\\ud800|null|data:";

pub fn mutate(rng: &mut Rng, samples: &[&[u8]]) -> Vec<u8> {
    let tokens: Vec<_> = TOKENS.split(|byte| *byte == b'|').collect();
    let mut input = rng.choice(samples).unwrap().to_vec();
    for _ in 0..rng.choice([0, 1, 1, 1, 2, 3, 8]).unwrap() {
        let start = rng.usize(..=input.len());
        let end = (start + rng.choice([0, 0, 1, 1, 2, 9, 99]).unwrap()).min(input.len());
        let other = rng.choice(samples).unwrap();
        let new = match rng.u8(..5) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => input[start..end].repeat(rng.usize(2..12)),
            3 => other[rng.usize(..=other.len())..].to_vec(),
            _ => rng.choice(&tokens).unwrap().to_vec(),
        };
        input.splice(start..end, new);
    }
    input
}

/// Runs `test` on ten inputs for each seed, and shows the one on which it fails.
#[cfg(test)]
pub fn fuzz(samples: &[&[u8]], test: impl Fn(&[u8], &mut Rng) + Sync) {
    struct Shown<'a>(&'a [u8]);
    impl Drop for Shown<'_> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                println!("the input was b\"{}\"", self.0.escape_ascii());
            }
        }
    }
    crate::testing::for_each_seed(200, |seed| {
        let mut rng = Rng::with_seed(seed);
        for _ in 0..10 {
            let input = mutate(&mut rng, samples);
            let _on_a_panic = Shown(&input);
            test(&input, &mut rng);
        }
    });
}

/// Cuts bytes into pieces, none of them empty.
pub fn pieces<'a>(mut bytes: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    std::iter::from_fn(|| bytes.split_off(..rng.usize(1..=bytes.len().max(1)))).collect()
}
