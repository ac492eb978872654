//! A ring loses a node.

use crate::support::*;
use crate::{LIMIT, RULES, assert_recovers};

#[test]
fn a_lost_nodes_clients_move_and_the_others_keep_their_counts() {
    for signal in ["KILL", "STOP"] {
        let mut ring = [(); 3].map(|()| Redis::start());
        let policy = section(ring.iter().map(|it| it.port), "mode: ring, timeout: 1s")
            + &RULES.replace("1m", "1h");
        let envoy = Envoy::start(&policy).await_redis();
        let mut client = Client::new(envoy.port);
        (0..40).for_each(|number| _ = client.user(&format!("user{number}")));
        let users_on = |node: &Redis| -> Vec<String> {
            let keys: Vec<String> = node.get("KEYS *{user*");
            keys.iter().map(|key| key.split(['{', '}']).nth(1).unwrap().to_owned()).collect()
        };
        let (moved, kept) = (users_on(&ring[0]), [users_on(&ring[1]), users_on(&ring[2])].concat());

        let load = Load::on(&envoy);
        ring[0].process.signal(signal);
        within(5, "a live node counts the lost one's clients", || {
            client.user(&moved[0]);
            ring[1..].iter().any(|node| users_on(node).contains(&moved[0]))
        });
        // Maglev moves about one key in a hundred between the nodes that stay.
        let intact = kept.iter().filter(|user| client.user(user).remaining() == LIMIT - 2).count();
        assert!(intact + 2 >= kept.len(), "{intact} of {}", kept.len());

        ring[0].restart();
        within(5, "the node is back in the ring", || !ring[0].keys().is_empty());
        assert_recovers(&envoy, "alice");
        load.finish(&[200]);
    }
}
