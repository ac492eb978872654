//! Prepares the files of `lua/` for `src/store/redis/script.rs`.
//!
//! Comments and spaces go, since Envoy compiles the module at each start and control planes carry it. Constants are
//! replaced by their values, since Redis would allocate, on each call, every one that a function uses.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

/// These return to Redis, or are wrapped in a function. The others are branches of `require`.
const CHUNKS: [&str; 5] = ["main.lua", "migrate.lua", "heartbeat.lua", "topology.lua", "clock.lua"];

pub fn write_without_comments(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    let mut shared = Constants::default();
    if !code_lines(&fs::read_to_string("lua/constants.lua")?).all(|line| shared.define(line)) {
        return Err(io::Error::other("lua/constants.lua may only give names to numbers"));
    }
    for entry in fs::read_dir("lua")? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "lua") {
            let is_module = !CHUNKS.iter().any(|chunk| entry.file_name() == *chunk);
            let code = prepare(&fs::read_to_string(entry.path())?, shared.clone(), is_module);
            fs::write(out.join(entry.file_name()), code)?;
        }
    }
    Ok(())
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with("--"))
}

/// A file's own statements are those that are not indented.
fn prepare(text: &str, mut constants: Constants, is_module: bool) -> String {
    let mut code = String::new();
    for line in code_lines(text) {
        if line.strip_prefix("local ").is_some_and(|it| constants.define(it)) {
            continue;
        }
        let line = match line.strip_prefix("return ") {
            Some(value) if is_module => &format!("module = {value}"),
            _ => line.trim(),
        };
        code += &squeeze(&constants.replace(line));
        code.push('\n');
    }
    code
}

/// Drops the spaces after commas and around operators, but for `-` and `..`, where one can be needed.
fn squeeze(line: &str) -> String {
    let is_sign = |it: char| "=,+*/%<>~{}^".contains(it);
    let (mut code, mut is_quoted, mut letters) = (String::new(), false, line.chars().peekable());
    while let Some(letter) = letters.next() {
        is_quoted ^= letter == '\'';
        let is_beside_sign =
            code.ends_with(is_sign) || letters.peek().copied().is_some_and(is_sign);
        code.extend((letter != ' ' || is_quoted || !is_beside_sign).then_some(letter));
    }
    code
}

#[derive(Clone, Default)]
struct Constants(HashMap<String, String>);

impl Constants {
    /// Takes `A, B = 1, 2 ^ 52`, if all names are in capitals and all values are arithmetic on numbers.
    fn define(&mut self, assignment: &str) -> bool {
        let Some((names, values)) = assignment.split_once(" = ") else { return false };
        let values = self.replace(values);
        let is_constant = names.chars().all(|it| it.is_ascii_uppercase() || "_, ".contains(it))
            && values.chars().all(|it| it.is_ascii_digit() || "e.+-*/^(), ".contains(it))
            && names.split(", ").count() == values.split(", ").count();
        if is_constant {
            let pairs = names.split(", ").zip(values.split(", "));
            self.0.extend(pairs.map(|(name, value)| (name.to_owned(), format!("({value})"))));
        }
        is_constant
    }

    /// Leaves alone what is in quotes.
    fn replace(&self, line: &str) -> String {
        let ends_name = |it: char| !it.is_ascii_alphanumeric() && it != '_';
        let (mut code, mut is_quoted) = (String::new(), false);
        for piece in line.split_inclusive(ends_name) {
            let (name, end) = piece.split_at(piece.trim_end_matches(ends_name).len());
            code += self.0.get(name).filter(|_| !is_quoted).map_or(name, String::as_str);
            code += end;
            is_quoted ^= end == "'";
        }
        code
    }
}
