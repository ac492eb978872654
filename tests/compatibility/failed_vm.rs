//! A worker whose VM fails as it loads a policy. With far less memory than its budget, a module gets
//! there in a few saves that each have a stream open.

use std::fs;

use wasmparser::{Parser, Payload};

use crate::support::*;

/// With 8 MiB of memory at most.
fn cramped_module(build: Build) -> PolicyFile {
    let mut module = fs::read(build.module()).unwrap();
    let memory = Parser::new(0).parse_all(&module).find_map(|payload| match payload.unwrap() {
        Payload::MemorySection(section) => Some(section.range().start as usize),
        _ => None,
    });
    // The section's length, one memory, no maximum, and the first size in pages.
    let at = memory.unwrap() - 1;
    let [3, 1, 0, pages] = module[at..at + 4] else { panic!("an unexpected memory section") };
    module.splice(at..at + 4, [5, 1, 1, pages, 0x80, 1]);
    PolicyFile::named(".wasm", module)
}

fn policy(limit: u64, user_source: &str) -> String {
    let listed = Vec::from_iter((0..3000).map(|number| format!("k{number:063}")));
    format!(
        "attributes: {{ user: {{ {user_source} }}, tenant: {{ header: x-tenant }} }}
except: {{ tenant: {listed:?} }}
policies: [{{ id: api, rules: [{{ segment: [user], limit: {limit}, period: 1d }}] }}]"
    )
}

/// Saves, each with a stream open across it, until the VM has failed. Returns those streams.
fn exhaust(envoy: &Envoy, mut save: impl FnMut(u64)) -> Vec<Client> {
    let mut streams = Vec::new();
    while !envoy.process.log().contains("Failed to configure thread-local") {
        assert!(streams.len() < 40, "the VM never failed");
        let (mut stream, forwarded) = (Client::new(envoy.port), envoy.forwarded());
        stream.send("GET /", b"x-delay: 600000\r\n");
        eventually("the stream is open", || envoy.forwarded() > forwarded);
        streams.push(stream);
        save(100 + streams.len() as u64);
    }
    streams
}

#[test]
fn watch_moves_the_limiter_and_its_reader_to_a_new_vm_with_their_counts() {
    let module = cramped_module(Build::Current);
    let builder = EnvoyBuilder::new(&policy(100, "body: user"));
    let envoy = builder.run(&format!("--watch --wasm {}", module.path())).expecting_traps();
    let post = || envoy.curl("/", &["-d", "user=alice"]);
    assert_eq!(post().remaining(), 99);
    let save = |limit| {
        let applied = || envoy.process.log().matches("slidegate: applied").count();
        let before = applied();
        fs::write(envoy.policy.path(), policy(limit, "body: user")).unwrap();
        eventually("the save is applied", || applied() > before);
    };
    let streams = exhaust(&envoy, save);
    envoy.await_log("the limiter's VM had failed");
    let response = post();
    assert_eq!(response.limit(), 100 + streams.len() as u64);
    assert_eq!(response.remaining(), response.limit() - 2);
    assert_findings(&envoy.doctor("--json").findings(), &[]);
    save(0);
    assert_eq!(post().status, 429);
}

#[test]
fn doctor_finds_the_worker_that_runs_no_limiter() {
    [Build::Release, Build::Current].into_iter().for_each(doctor_finds_it);
}

fn doctor_finds_it(build: Build) {
    let (module, folder) = (cramped_module(build), tempfile::tempdir().unwrap());
    let (path, draft) = (folder.path().join("limiter.yaml"), folder.path().join("draft"));
    let render = |limit| {
        let file = PolicyFile::new(policy(limit, "header: x-user-id"));
        let mut command =
            file.command(&format!("render --for ecds --wasm {} --ecds-path", module.path()));
        let rendered = Output::of(command.arg(&path)).ok();
        fs::write(&draft, &rendered).unwrap();
        fs::rename(&draft, &path).unwrap();
        rendered
    };
    let parts = yaml(render(100).split_once("\n---\n").unwrap().1);
    let builder =
        EnvoyBuilder::new("policies: []").edit(|bootstrap| add_snippets(bootstrap, &parts));
    let envoy = builder.start().expecting_traps();
    let reloads = || envoy.stat("extension_config_discovery.http_filter.slidegate.config_reload");
    let mut streams = exhaust(&envoy, |limit| {
        let before = reloads();
        render(limit);
        eventually("Envoy has reloaded", || reloads() > before);
    });
    assert!(!envoy.user("alice").is_counted());
    // The release's module has no gauge for it, so it shows only once Envoy has dropped the VM.
    streams.retain(|_| build == Build::Current);
    eventually("doctor has a finding", || !envoy.doctor("--json").findings().is_empty());
    assert_contains(&envoy.doctor("--json").findings()[0], "The limiter is off");
}
