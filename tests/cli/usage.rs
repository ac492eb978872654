//! Help, and errors that say what to do next.

use crate::support::*;

fn run(words: &str) -> Output {
    Output::of(slidegate().args(words.split(' ')))
}

#[test]
fn every_command_has_help_with_an_example_and_completions() {
    let completions =
        ["bash", "zsh", "fish"].map(|shell| run(&format!("completions {shell}")).ok());
    let all =
        "check test render run module doctor explain top status reset replay schema completions";
    for command in all.split(' ') {
        let help = run(&format!("{command} --help")).ok();
        assert_contains(help.split_once("Example").unwrap().1, &format!("slidegate {command}"));
        completions.iter().for_each(|script| assert_contains(script, command));
    }
    assert_eq!(run("--version").ok(), format!("slidegate {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn run_says_what_it_lacks() {
    let start = "run envoy/policies/demo.yaml --upstream 127.0.0.1:2 --envoy no-such-envoy";
    assert_contains(&run(start).error(), "install Envoy 1.36");
    assert_contains(&run(&format!("{start} --wasm src")).error(), "src is not a file");
    assert_contains(&run("run envoy/policies/demo.yaml").error(), "--upstream <ADDR>");
}

#[test]
fn run_says_that_an_envoy_is_too_old_for_the_native_host() {
    let folder = tempfile::tempdir().unwrap();
    let envoy = folder.path().join("envoy");
    let script = "#!/bin/sh\necho 'envoy  version: 5e2b1c/1.39.1/Clean/RELEASE/BoringSSL'";
    // A file that this process has open for writing could not be run.
    Output::of(
        std::process::Command::new("sh")
            .args(["-c", "echo \"$1\" >$0; chmod +x $0"])
            .arg(&envoy)
            .arg(script),
    )
    .ok();
    let start = format!(
        "run envoy/policies/demo.yaml --upstream 127.0.0.1:2 --host native --envoy {}",
        envoy.display()
    );
    assert_contains(&run(&start).error(), "needs Envoy 1.40 or later, and ");
}

#[test]
fn the_native_module_is_written_as_a_new_file_since_an_envoy_may_have_the_old_one_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let (path, loaded) = (folder.path().join("libslidegate.so"), folder.path().join("loaded"));
    std::fs::write(&path, "old").unwrap();
    std::fs::hard_link(&path, &loaded).unwrap();
    Output::of(slidegate().args(["module", "--host", "native"]).arg(folder.path())).ok();
    assert!(
        std::fs::read(path).unwrap() == std::fs::read(project("dist/libslidegate.so")).unwrap()
    );
    assert_eq!(std::fs::read(loaded).unwrap(), b"old");
}

#[test]
fn the_command_writes_out_the_module_but_not_to_a_terminal() {
    let (built, folder) =
        (std::fs::read(Build::Current.module()).unwrap(), tempfile::tempdir().unwrap());
    assert!(slidegate().arg("module").output().unwrap().stdout == built, "run `make module`");
    for (given, written) in [("", "slidegate.wasm"), ("other.wasm", "other.wasm")] {
        Output::of(slidegate().arg("module").arg(folder.path().join(given))).ok();
        assert!(std::fs::read(folder.path().join(written)).unwrap() == built);
    }
    assert_contains(&run("module /no/such/folder.wasm").error(), "cannot write /no/such");
    assert_contains(&Output::of(&mut on_terminal(&["module"])).stdout, "the module is binary");
}

#[test]
fn status_and_reset_say_what_is_missing() {
    let redis = Redis::start();
    let rules = "attributes: { user: { header: u } }\npolicies: [{ id: a, rules: [{ segment: [user, ip], limit: 1, period: 1s }] }]";
    for (section, words, expected) in [
        (String::new(), "status user=a", "has no `redis` section"),
        (section([free_port()], ""), "status user=a", "check redis.servers"),
        (
            redis.section("password: { env: NO_SUCH_VARIABLE }"),
            "status user=a",
            "set NO_SUCH_VARIABLE",
        ),
        (redis.section(""), "status user=a", "skipped a.user+ip: needs ip=VALUE"),
        (redis.section(""), "status ip=nowhere", "expected an IP address"),
        (redis.section(""), "status alice", "expected NAME=VALUE"),
        (redis.section(""), "reset usr=a", "unknown attribute `usr`"),
        (redis.section(""), "reset --rule b", "no such rule"),
    ] {
        assert_contains(&PolicyFile::new(section + rules).run(words).error(), expected);
    }
}
