//! Makes the module smaller, since Envoy compiles it at each start and control planes carry it.

use std::path::Path;
use std::{fs, io};

pub fn write_without_comments(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=lua");
    for entry in fs::read_dir("lua")? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "lua") {
            let code = without_comments(&fs::read_to_string(entry.path())?);
            fs::write(out.join(entry.file_name()), code)?;
        }
    }
    Ok(())
}

fn without_comments(text: &str) -> String {
    let lines = text.lines().map(str::trim);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with("--"));
    code.flat_map(|line| [line, "\n"]).collect()
}
