//! Envoy's stats, as a wasm filter has them.

use std::cell::{Cell, RefCell};

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use rustc_hash::FxHashMap;

use crate::host::metrics::{Kind, Stats};
use crate::invariant::Required;

pub struct EnvoyStats;

impl Stats for EnvoyStats {
    type Stat = Option<u32>;

    fn define(&self, kind: Kind, name: String) -> Self::Stat {
        thread_local! {
            /// Envoy keeps each definition for as long as the VM lives, which is across reloads.
            static DEFINED: RefCell<FxHashMap<String, Option<u32>>> = RefCell::default();
        }
        let kind = match kind {
            Kind::Counter => MetricType::Counter,
            Kind::Gauge => MetricType::Gauge,
            Kind::Histogram => MetricType::Histogram,
        };
        let define = |name: &String| {
            hostcalls::define_metric(kind, name).ok().required("a metric can be defined")
        };
        DEFINED.with_borrow_mut(|defined| *defined.entry(name).or_insert_with_key(define))
    }

    fn add(&self, stat: &Self::Stat, count: i64) {
        let _ = stat.map(|id| hostcalls::increment_metric(id, count));
    }

    fn record(&self, stat: &Self::Stat, value: u64) {
        let _ = stat.map(|id| hostcalls::record_metric(id, value));
    }
}

/// Envoy leaves the filter out of a worker's chain if its VM traps while it loads a policy, and no stat of
/// Envoy's shows that. This gauge then stays up, until a fresh VM starts.
pub fn watch_load<T>(load: impl FnOnce() -> T) -> T {
    thread_local! {
        static IS_FRESH: Cell<bool> = const { Cell::new(true) };
    }
    let loading = EnvoyStats.define(Kind::Gauge, "slidegate_loading".into());
    if IS_FRESH.replace(false) {
        EnvoyStats.record(&loading, 0);
        return load();
    }
    EnvoyStats.add(&loading, 1);
    let loaded = load();
    // Another thread's fresh VM may have cleared it.
    if loading.and_then(|id| hostcalls::get_metric(id).ok()) > Some(0) {
        EnvoyStats.add(&loading, -1);
    }
    loaded
}
