//! The files of `lua/`, assembled into one script, since Redis gives a script no `require`.

/// A file as `build/script.rs` leaves it. Where a module would return, it sets `module`.
macro_rules! code {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".lua"))
    };
}

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, code!($name))),*] };
}

const MODULES: [(&str, &str); 18] = modules![
    "sliding_shortcut",
    "decide",
    "sliding_window",
    "sliding_history",
    "sliding_changes",
    "stored",
    "amend",
    "ban",
    "calendar",
    "bucket",
    "fixed_window",
    "plan",
    "token_bucket",
    "leaky_bucket",
    "in_flight",
    "shares",
    "share_entry",
    "shares_division"
];
/// Modules that only an entry point requires, as `local NAME = require('MODULE')`. Their code takes the
/// place of that line, which saves a call and an entry in a table.
const IN_PLACE: [(&str, &str); 2] = [("clock", "now"), ("sliding_shortcut", "shortcut")];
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
        Self::assemble(
            WRITES,
            &modules!["stored", "bucket", "calendar", "fixed_window"],
            CLOCK,
            code!("migrate"),
        )
    }

    fn assemble(first_line: &str, modules: &[(&str, &str)], clock: &str, main: &str) -> Self {
        let clock = clock.replace("return ", "module = ");
        let (mut main, mut branches) = (main.to_owned(), String::new());
        for (name, text) in modules.iter().copied().chain([("clock", clock.as_str())]) {
            let in_place = IN_PLACE.iter().find(|(module, _)| *module == name);
            if let Some((_, local)) = in_place {
                let statement = format!("local {local}=require('{name}')\n");
                let block =
                    format!("local {local}\ndo local module\n{text}\n{local} = module end\n");
                main = main.replace(&statement, &block);
            } else {
                branches += &format!("elseif name == '{name}' then\n{text}");
            }
        }
        // Redis runs all of a script for each call, so a module is built only when it is needed.
        let source = format!(
            "{first_line}local modules = {{}}\n\
             local function require(name)\nlocal module = modules[name]\n\
             if module then return module\n{branches}end\n\
             modules[name] = module\nreturn module\nend\n{main}"
        );
        Self { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }
}
