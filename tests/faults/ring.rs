//! A ring loses a node.

use crate::support::audit::{IN_FLIGHT, LIMIT, RULES};
use crate::support::*;
use crate::{admitted, assert_recovers};

#[test]
fn a_lost_nodes_clients_move_and_the_others_keep_their_counts() {
    for signal in ["KILL", "STOP"] {
        let mut ring = [(); 3].map(|()| Redis::with("--appendonly yes"));
        let policy = section(ring.iter().map(|it| it.port), "mode: ring, timeout: 1s") + RULES;
        let envoy = Envoy::start(&policy);
        (0..40).for_each(|number| _ = admitted(&envoy, &format!("strict{number}"), 12));
        let users_on = |nodes: &[Redis]| usage(nodes).into_keys().collect::<Vec<_>>();
        let (moved, kept) = (users_on(&ring[..1]), users_on(&ring[1..]));

        let load = Load::on(&envoy);
        ring[0].process.signal(signal);
        within(5, "a live node counts the lost one's clients", || {
            envoy.user(&moved[0]).status == 200
        });
        assert_eq!(admitted(&envoy, &moved[1], 30), LIMIT, "a ring does not replicate");
        // Maglev moves about one key in a hundred between the nodes that stay.
        let intact = kept.iter().filter(|user| admitted(&envoy, user, 30) == LIMIT - 12).count();
        assert!(intact + 2 >= kept.len(), "{intact} of {}", kept.len());

        ring[0].restart();
        let before = ring[0].keys().len();
        within(5, "the node is back in the ring", || ring[0].keys().len() > before);
        assert_recovers(&envoy, "strict");
        // The users of the moment start afresh when the node goes, and again when it comes back.
        // With no breaker, every call to it is lost until Envoy has ejected it.
        let lost_replies = envoy.decisions("error_denied")
            + envoy.decisions("local_allowed")
            + envoy.decisions("local_refused");
        let exceptions =
            Exceptions { lost_replies, lost_counts: IN_FLIGHT * LIMIT / 2, on_error: true };
        load.audit(&envoy, &ring, exceptions);
    }
}

#[test]
fn a_frozen_node_with_many_clients_does_not_take_the_others_off_redis() {
    let ring = [(); 3].map(|()| Redis::start());
    let policy = section(ring.iter().map(|it| it.port), "mode: ring, timeout: 300ms") + RULES;
    // Without health checks the node stays in the ring, as it does until they notice.
    let keep_node = |it: &mut serde_json::Value| {
        it["static_resources"]["clusters"][2].as_object_mut().unwrap().remove("health_checks");
    };
    let envoy = EnvoyBuilder::new(&policy).edit(keep_node).start();
    flood_each(&[&envoy], 50, 900, |number| format!("x-user-id: strict{number}\r\n"));
    let [stranded, healthy] = [0, 1].map(|it| usage([&ring[it]]).into_keys().collect::<Vec<_>>());

    ring[0].process.signal("STOP");
    let crowd = |number| format!("x-user-id: {}\r\n", stranded[number % stranded.len()]);
    assert_eq!(flood_each(&[&envoy], 100, 600, crowd), [(503, 600)].into());
    assert_eq!(
        [admitted(&envoy, &healthy[0], 30), usage([&ring[1]])[&healthy[0]]],
        [LIMIT - 1, LIMIT]
    );
}

#[test]
fn an_envoy_that_is_slow_to_load_the_module_is_exact_from_its_first_request() {
    let (ring, cluster) = ([(); 3].map(|()| Redis::start()), Cluster::start());
    let named = [Redis::start()];
    let replicas = Replicas::start(|_| String::new());
    let modes: [(_, &[Redis]); 4] = [
        (section(replicas.nodes.iter().map(|it| it.port), "mode: failover"), &replicas.nodes[..1]),
        (section(ring.iter().map(|it| it.port), "mode: ring"), &ring),
        (cluster.section(""), &cluster.nodes),
        (named[0].section("").replace("127.0.0.1", "localhost"), &named),
    ];
    for (section, nodes) in modes {
        let builder = EnvoyBuilder::new(&(section + RULES)).edit(answer_in_envoy);
        let port = builder.port;
        // Envoy has begun to check and discover its clusters by the time that it compiles the module.
        let envoy = builder.start_with(|process| {
            eventually("Envoy loads its listeners", || process.log().contains("listener(s)"));
            process.signal("STOP");
            sleep(1500);
            process.signal("CONT");
            eventually("Envoy listens", || {
                std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
            let mut client = Client::new(port);
            for user in (0..10).map(|number| format!("strict-first{number}")) {
                let statuses = [(); 21].map(|()| client.user(&user).status);
                assert_eq!(statuses[..], [&[200; 20][..], &[429]].concat());
            }
        });
        Load::on(&envoy).audit(&envoy, nodes, Exceptions::default());
        assert!(usage(nodes).iter().all(|(user, used)| !user.contains("first") || *used == LIMIT));
    }
}
