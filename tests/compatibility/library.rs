//! A program that uses the release's library builds on today's, and gives the same result.

use std::process::Command;

use crate::support::*;

#[path = "library_user.rs"]
mod user;

#[test]
fn rate_limiter_calls_work_as_they_did() {
    let release = Build::Release.path("");
    let main = "fn main() { print!(\"{}\", answers()); }";
    std::fs::create_dir_all(release.join("examples")).unwrap();
    let source = read("tests/compatibility/library_user.rs") + main;
    std::fs::write(release.join("examples/user.rs"), source).unwrap();

    // rustc, since Cargo would first build all that the release's own tests need.
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "examples/user.rs", "-o", "examples/user"]);
    rustc.args([
        "-L",
        "target/release/deps",
        "--extern",
        "slidegate=target/release/libslidegate.rlib",
    ]);
    Output::of(rustc.current_dir(&release)).ok();
    let released = Output::of(&mut Command::new(release.join("examples/user"))).ok();
    assert_eq!(user::answers(), released);
    assert_eq!(released, "[true, true, false, true] 100 false true");
}
