//! Sends the crate's log lines to Envoy's log.

use log::{LevelFilter, Log, Metadata, Record};

use super::abi;

struct EnvoyLog;

pub fn install() {
    // It fails if it has been done.
    let _ = log::set_logger(&EnvoyLog).map(|()| log::set_max_level(LevelFilter::Info));
}

impl Log for EnvoyLog {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        // Envoy counts up from trace, and `log` from error.
        abi::log(5 - record.level() as u32, &record.args().to_string());
    }

    fn flush(&self) {}
}
