//! `run --watch`, with the policy file saved again and again under load.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::audit::{LIMIT, RULES};
use crate::support::*;
use crate::{admitted, used};

/// Its limit tells which save is in force.
const VERSION: &str = "  - { id: version, match: { path: /version }, rules: [{ segment: [], limit: SAVE, cost: 99999, period: 1s }] }\n";

/// Each gets the file, a folder of its own on the same disk, and the new text.
const WAYS: [fn(&Path, &Path, &str); 6] = [
    // In place, as nano and VS Code do.
    |file, _, text| fs::write(file, text).unwrap(),
    // Moved over the old one, as `sed -i` and JetBrains' editors do.
    |file, spare, text| {
        fs::write(spare.join("new"), text).unwrap();
        fs::rename(spare.join("new"), file).unwrap();
    },
    // Moved aside and written anew, as Vim and Emacs do. For a moment there is no file.
    |file, spare, text| {
        fs::rename(file, spare.join("backup~")).unwrap();
        sleep(20);
        fs::write(file, text).unwrap();
    },
    // Deleted and written anew, as git does, and with Windows' line ends.
    |file, _, text| {
        fs::remove_file(file).unwrap();
        fs::write(file, text.replace('\n', "\r\n")).unwrap();
    },
    // The first of these makes the file a link, and the second leaves that link alone.
    through_volume,
    through_volume,
];

/// As the kubelet does for a ConfigMap: the file is a link through `..data`, which is swapped.
fn through_volume(file: &Path, volume: &Path, text: &str) {
    update_volume(volume, "policy.yaml", text);
    if !file.is_symlink() {
        symlink(volume.join("..data/policy.yaml"), volume.join("link")).unwrap();
        fs::rename(volume.join("link"), file).unwrap();
    }
}

#[test]
fn two_hundred_saves_drop_no_request_and_keep_the_counts_and_bad_ones_change_nothing() {
    let (redis, spare) = (Redis::start(), tempfile::tempdir().unwrap());
    let policy = |save: usize| {
        redis.section("timeout: 20s") + RULES + &VERSION.replace("SAVE", &save.to_string())
    };
    let envoy = EnvoyBuilder::new(&policy(1)).workers(2).run("--watch");
    let save = |number: usize, text: &str| {
        WAYS[number % WAYS.len()](envoy.policy.path().as_ref(), spare.path(), text)
    };
    let mut client = Client::new(envoy.port);
    let mut version = || client.request("GET /version", b"").limit() as usize;
    assert_eq!(admitted(&envoy, "alice", 12), 12);

    let load = Load::on(&envoy);
    for number in 2..=201 {
        // 7 and the number of ways have no common factor, so each way gets bad saves too.
        if number % 7 == 0 {
            let field = format!("limt{number}");
            save(number, &policy(number).replace("limit: 20", &format!("{field}: 1")));
            envoy.await_log(&format!("unknown field `{field}`"));
            assert_eq!(version(), number - 1);
        }
        save(number, &policy(number));
        eventually("the save applies", || version() == number);
    }
    load.audit(&envoy, [&redis], Exceptions::default());
    assert_eq!([admitted(&envoy, "alice", 30), used(&envoy, "alice")], [LIMIT - 12, LIMIT]);
    assert_eq!(envoy.process.log().matches("slidegate: applied").count(), 200);
    assert_contains(&envoy.admin("/stats?filter=ingress.downstream_cx_destroy_local$"), ": 0\n");
}
