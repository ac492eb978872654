//! The files of `lua/`, assembled into one script, since Redis gives a script no `require`.

/// A file as `build/script.rs` leaves it, without its comments.
macro_rules! code {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".lua"))
    };
}

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, code!($name))),*] };
}

const MODULES: [(&str, &str); 11] = modules![
    "stored",
    "decide",
    "amend",
    "ban",
    "calendar",
    "bucket",
    "sliding_window",
    "fixed_window",
    "token_bucket",
    "leaky_bucket",
    "in_flight"
];
const CLOCK: &str = code!("clock");
const MAIN: &str = code!("main");
/// As a first line, it has Redis check memory and read-only state before anything is written.
const WRITES: &str = "#!lua\n";

pub struct Script {
    pub source: String,
    pub sha1: String,
}

impl Default for Script {
    fn default() -> Self {
        Self::with_clock(CLOCK)
    }
}

impl Script {
    /// `clock` takes the place of `lua/clock.lua`.
    pub fn with_clock(clock: &str) -> Self {
        Self::assemble(WRITES, &MODULES, clock, MAIN)
    }

    /// The same script for the commands, which only inspect counters with it.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn read_only() -> Self {
        // Redis runs such a script even at `maxmemory`, and stops it at any write.
        Self::assemble("#!lua flags=no-writes\n", &MODULES, CLOCK, MAIN)
    }

    #[allow(dead_code, reason = "only the command needs it")]
    pub fn of_migration() -> Self {
        Self::assemble(WRITES, &modules!["stored", "bucket", "calendar"], CLOCK, code!("migrate"))
    }

    fn assemble(first_line: &str, modules: &[(&str, &str)], clock: &str, main: &str) -> Self {
        let mut source = String::from(first_line);
        // Redis runs all of a script for each call, so a module is built only when it is needed.
        source +=
            "local modules = {}\nlocal function require(name)\nlocal module = modules[name]\n";
        source += "if module then return module\n";
        for (name, text) in modules.iter().copied().chain([("clock", clock)]) {
            source +=
                &format!("elseif name == '{name}' then module = (function()\n{text}\nend)()\n");
        }
        source += "end\nmodules[name] = module\nreturn module\nend\n";
        source += main;
        Self { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }
}
