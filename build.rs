//! Makes the module smaller, since Envoy compiles it at each start and control planes carry it.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=lua");
    let folder = env::var("OUT_DIR")?;
    for entry in fs::read_dir("lua")? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "lua") {
            let code = without_comments(&fs::read_to_string(entry.path())?);
            fs::write(Path::new(&folder).join(entry.file_name()), code)?;
        }
    }
    // By default each call and address takes five bytes, to leave room for debug information.
    if env::var("CARGO_CFG_TARGET_ARCH")? == "wasm32" && env::var("PROFILE")? == "release" {
        println!("cargo::rustc-link-arg=--strip-debug");
        println!("cargo::rustc-link-arg=--compress-relocations");
    }
    Ok(())
}

fn without_comments(text: &str) -> String {
    let lines = text.lines().map(str::trim);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with("--"));
    code.flat_map(|line| [line, "\n"]).collect()
}
