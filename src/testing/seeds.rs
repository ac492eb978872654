//! Tests that run a fixed set of seeds, or as many as `make simulate` and `make fuzz` ask for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

/// Runs seeds from `FROM` on all cores: `SEEDS` of them, or else `usual`. A failure names its seed.
pub fn for_each_seed(usual: u64, test: impl Fn(u64) + Sync) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, count) = (setting("FROM").unwrap_or(0), setting("SEEDS").unwrap_or(usual));
    let (taken, failed) = (AtomicU64::new(0), std::sync::OnceLock::new());
    let work = || {
        let offsets = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
        for offset in offsets.take_while(|offset| *offset < count && failed.get().is_none()) {
            let seed = first.wrapping_add(offset);
            if catch_unwind(AssertUnwindSafe(|| test(seed))).is_err() {
                failed.get_or_init(|| seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    if let Some(seed) = failed.get() {
        panic!("seed {seed} fails; run it alone with FROM={seed} SEEDS=1");
    }
    println!("{count} seeds from {first} passed");
}
