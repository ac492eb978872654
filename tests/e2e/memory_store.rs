//! The same policies without Redis.

use crate::support::*;
use crate::{per_user, rules};

#[test]
fn the_workers_of_one_envoy_agree_and_refusals_spend_nothing() {
    let rules = rules(
        "{ segment: [user], limit: 1000, period: 1h }, { segment: [], limit: 1500, calendar: year }",
    );
    let envoy = EnvoyBuilder::new(&rules).workers(4).start();
    assert_eq!(flood(&[&envoy], 200, 5000, "alice"), [(200, 1000), (429, 4000)].into());
    assert_eq!(flood(&[&envoy], 200, 1000, "bob"), [(200, 500), (429, 500)].into());
    assert_eq!([envoy.decisions("allowed"), envoy.metric(&["slidegate_degraded"])], [3000, 0]);
}

#[test]
fn a_full_store_keeps_blocked_clients_and_still_limits_new_ones() {
    let envoy = Envoy::start(&(per_user(3, "1h") + "memory: { size: 64KiB }"));
    assert_eq!(envoy.statuses("abuser"), [200, 200, 200, 429]);
    let spray = flood_each(&[&envoy], 50, 6000, |number| format!("x-user-id: spray{number}\r\n"));
    assert_eq!(spray, [(200, 6000)].into());
    // Past the second for which the refusal is remembered.
    sleep(1000);
    assert_eq!(envoy.user("abuser").status, 429);
    assert_eq!(envoy.statuses("newcomer"), [200, 200, 200, 429]);
    let is_forgotten = |number: &usize| envoy.user(&format!("spray{number}")).remaining() == 2;
    assert!((3000..3010).any(|number| is_forgotten(&number)), "the store was not full");
}
