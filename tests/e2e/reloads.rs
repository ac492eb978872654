//! A new policy without a restart: `run --watch`, and `render --for ecds`.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::support::*;
use crate::{per_user, rules};

const BY_BODY: &str = "body: { max_size: 1MiB }\nattributes: { user: { body: user } }
policies: [{ id: api, match: { path: / }, rules: [{ segment: [user], limit: 2, period: 1h }] }]\n";

fn post(envoy: &Envoy, user: &str) -> Response {
    envoy.curl("/", &["-d", &format!("user={user}")])
}

#[test]
fn a_change_that_needs_a_restart_says_so_and_changes_nothing() {
    let redis = Redis::start();
    let policy = redis.section(EXACT) + &per_user(5, "1h");
    let envoy = EnvoyBuilder::new(&policy).run("--watch --access-log -");
    let raised = policy.replace("limit: 5", "limit: 6");
    let on_one_host = Host::tested().pick(
        (redis.section(EXACT) + BY_BODY, "the policy now reads request bodies;"),
        (raised.replace("header: x-user-id", "jwt_claim: sub"), "the policy reads a further claim"),
    );
    for (text, reason) in [
        (raised.replace("20s", "19s").replace("deny", "allow"), "redis.timeout has changed;"),
        (raised.replace("127.0.0.1", "127.0.0.2"), "redis.servers has changed;"),
        (per_user(6, "1h"), "the `redis` section was added or removed;"),
        (raised.clone() + "memory: { size: 1MiB }", "memory.size has changed;"),
        on_one_host,
        (
            raised.replace("header: x-user-id", "path: '/{user}', secret: true"),
            "a part of the path is now a secret",
        ),
    ] {
        fs::write(envoy.policy.path(), text).unwrap();
        envoy.await_log(&format!("this change needs a restart: {reason}"));
    }
    fs::remove_file(envoy.policy.path()).unwrap();
    envoy.await_log("No such file or directory");
    assert_eq!(envoy.user("alice").limit(), 5);
    assert!(!envoy.process.log().contains("slidegate: applied"));

    fs::write(envoy.policy.path(), raised.replace("deny", "allow")).unwrap();
    eventually("the save applies", || envoy.get("/").limit() == 6);
    assert_eq!(envoy.user("alice").remaining(), 4);
}

#[test]
fn the_reader_and_the_memory_stores_counts_outlast_a_save() {
    // A save that reads `user` in another way would be held if its counters lasted an hour.
    let by_body = BY_BODY.replace("1h", "50m");
    let envoy = EnvoyBuilder::new(&by_body).workers(2).run("--watch");
    let save = |text: &str, limit| {
        fs::write(envoy.policy.path(), text).unwrap();
        eventually("the save applies", || (0..8).all(|_| post(&envoy, "other").limit() == limit));
    };
    assert_eq!([(); 3].map(|()| post(&envoy, "alice").status), [200, 200, 429]);
    save(&per_user(9, "50m"), 9);
    save(&by_body.replace("limit: 2", "limit: 3"), 3);
    assert_eq!([(); 2].map(|()| post(&envoy, "alice").status), [200, 429]);
    assert_eq!(envoy.metric(&["slidegate_missing_reader_total"]), 0);

    fs::write(envoy.policy.path(), by_body.replace("1MiB", "2MiB")).unwrap();
    match Host::tested() {
        Host::Wasm => envoy.await_log("this change needs a restart: body.max_size has grown"),
        Host::Native => eventually("it applies", || post(&envoy, "other").limit() == 2),
    }
}

#[test]
fn saves_still_apply_when_nobody_reads_the_log() {
    let builder = EnvoyBuilder::new(&per_user(1, "1h"));
    let run = builder.run_command("--watch");
    let mut unread = std::process::Command::new("bash");
    unread.args(["-c", "exec \"$@\" 2> >(true)", "-"]).arg(run.get_program()).args(run.get_args());
    let envoy = builder.await_start(Process::start(unread.env("PATH", search_path())));
    for limit in [2, 3] {
        fs::write(envoy.policy.path(), per_user(limit, "1h")).unwrap();
        eventually("the save applies", || envoy.get("/").limit() == limit);
    }
}

fn is_any_process_in(folder: &std::path::Path) -> bool {
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.any(|it| fs::read_link(it.path().join("cwd")).is_ok_and(|it| it == folder))
}

#[test]
fn signals_reach_envoy_and_neither_a_process_nor_a_file_is_left() {
    // A terminal signals the whole process group.
    for (flags, signal, to_group) in [
        ("", "TERM", false),
        ("--watch", "TERM", false),
        ("--watch", "INT", true),
        ("--watch", "KILL", true),
    ] {
        let (builder, folder) =
            (EnvoyBuilder::new(&per_user(1, "1m")), tempfile::tempdir().unwrap());
        let mut command = builder.run_command(flags);
        command.env("TMPDIR", folder.path()).current_dir(&folder).process_group(0);
        let mut run = Process::listening(&mut command, builder.port);
        assert_eq!(Client::new(builder.port).user("alice").remaining(), 0);
        assert!(is_any_process_in(folder.path()));
        let target = format!("kill -s {signal} -- {}{}", if to_group { "-" } else { "" }, run.id());
        Output::of(std::process::Command::new("sh").args(["-c", &target])).ok();
        eventually("all have ended", || !run.is_running() && !is_any_process_in(folder.path()));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{signal}");
        assert_eq!(run.log().contains("caught"), signal != "KILL", "{}", run.log());
    }

    let (builder, folder) = (EnvoyBuilder::new(&per_user(1, "1m")), tempfile::tempdir().unwrap());
    let failed = Output::of(
        builder.run_command("--watch --envoy no-such-envoy").env("TMPDIR", folder.path()),
    );
    assert_contains(&failed.error(), "install Envoy");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn envoy_reloads_what_render_prints_for_ecds_and_its_parts_point_there() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let (path, draft) = (folder.path().join("limiter.yaml"), folder.path().join("draft"));
    let render = |policy: String| {
        let file = PolicyFile::new(policy);
        let mut command = file.command("render --for ecds");
        let output = Output::of(
            Host::tested().render(Build::Current, &mut command).arg("--ecds-path").arg(&path),
        );
        fs::write(&draft, &output.stdout).unwrap();
        fs::rename(&draft, &path).unwrap();
        output
    };
    let policy = redis.section(EXACT) + BY_BODY;
    let parts = yaml(render(policy.clone()).ok().split_once("\n---\n").unwrap().1);
    let envoy = EnvoyBuilder::new("policies: []").edit(|it| add_snippets(it, &parts)).start();
    assert_eq!([(); 3].map(|()| post(&envoy, "alice").status), [200, 200, 429]);

    let said = render(policy.replace("limit: 2", "limit: 3")).stderr;
    assert_eq!(said.lines().find(|it| !it.contains("ENVOY_DYNAMIC_MODULES_SEARCH_PATH")), None);
    eventually("the new limit applies", || post(&envoy, "other").limit() == 3);
    assert_eq!([(); 2].map(|()| post(&envoy, "alice").status), [200, 429]);
    let slower = policy.replace("20s", "19s");
    for changed in [slower.clone(), slower + "memory: { size: 1MiB }"] {
        assert_contains(&render(changed).stderr, "this change needs a restart");
    }
}

#[test]
fn a_save_that_would_lose_a_month_is_held_and_each_way_out_works() {
    const MONTH: &str = "segment: [user], limit: 5, calendar: year";
    const OTHER: &str = "segment: [user], limit: 99, period: 1m";
    let redis = Redis::start();
    let policy = |listed: &str| redis.section(EXACT) + &rules(listed);
    let envoy = EnvoyBuilder::new(&policy(&format!("{{ {MONTH} }}"))).run("--watch");
    // Returns what is logged from then on, once that has `part`.
    let after = |action: &dyn Fn(), part: &str| {
        let start = envoy.process.log().len();
        action();
        eventually(part, || envoy.process.log()[start..].contains(part));
        envoy.process.log().split_off(start)
    };
    let save = |first: &str, second: &str, part: &str| {
        let text = policy(&format!("{{ {first} {MONTH} }}, {{ {second} {OTHER} }}"));
        after(&|| fs::write(envoy.policy.path(), &text).unwrap(), part)
    };
    assert_eq!(envoy.user("alice").remaining(), 4);

    save("", "", "give an `id` only to the one that you are adding");
    save("", "id: minute,", "slidegate: applied");
    assert_eq!(envoy.user("alice").remaining(), 3);
    let held = save("id: long,", "id: minute,", "this save is held");
    assert_contains(&held, "give api.long `id: user`");
    assert_eq!(envoy.user("alice").remaining(), 2);
    save("id: user,", "id: minute,", "slidegate: applied");
    assert_eq!(envoy.user("alice").remaining(), 1);
    let old_file =
        |log: &str| log.split(" --from ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    assert!(!fs::exists(old_file(&held)).unwrap());

    // A short counter is no reason to hold, and the next save is compared with this one.
    save("id: user,", "id: short,", "slidegate: applied");
    let held = save("id: long,", "id: short,", "this save is held");
    assert!(!held.contains("api.minute"), "{held}");
    let touch = held.lines().find(|line| line.starts_with("  touch ")).unwrap();
    let go_ahead = || _ = Output::of(std::process::Command::new("sh").args(["-c", touch])).ok();
    let applied = after(&go_ahead, "slidegate: applied");
    assert_eq!(envoy.user("alice").remaining(), 4);
    assert_contains(&applied, " --rule api.user=api.long\n");
    let compared = envoy.policy.run(&format!("check --against {}", old_file(&applied)));
    assert_contains(&compared.stdout, "api.user would start afresh");
    fs::remove_file(old_file(&applied)).unwrap();
}

/// Without `--admin`, the watcher asks on a socket.
#[test]
fn a_save_that_envoy_rejects_is_not_called_applied() {
    let (policy, module) = (PolicyFile::new(per_user(1, "1h")), PolicyFile::new(""));
    let (port, upstream) = (free_port(), Upstream::start());
    fs::copy(Build::Current.module(), module.path()).unwrap();
    let mut command = policy.command(&format!(
        "run --watch --listen 127.0.0.1:{port} --upstream 127.0.0.1:{} --wasm {} -- --concurrency 1",
        upstream.port,
        module.path()
    ));
    let run = Process::listening(command.env("PATH", search_path()), port);
    let save = |limit, part: &str| {
        fs::write(policy.path(), per_user(limit, "1h")).unwrap();
        eventually(part, || run.log().contains(part));
        Client::new(port).user("alice").limit()
    };
    assert_eq!(save(2, "slidegate: applied"), 2);
    fs::write(module.path(), "no module").unwrap();
    assert_eq!(save(3, "Envoy has rejected this save, and its log says why; the last good"), 2);
    assert_eq!(run.log().matches("slidegate: applied").count(), 1);
}
