//! One client's request, spelled in many ways.

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

const LIMIT: usize = 3;
const POLICY: &str = "attributes:
  user: { header: [x-user-id, x-user], query: user, cookie: user, body: user }
  round: { header: x-round }
policies:
  - { id: users, match: { path: /users }, rules: [{ segment: [user], limit: 3, period: 1h }] }
  - { id: peers, match: { path: /peers }, rules: [{ segment: [ip, round], limit: 3, period: 1h }] }";

/// Behind Envoy's default connection manager, which believes `X-Forwarded-For`.
fn start() -> (Redis, Envoy) {
    let redis = Redis::start();
    let policy = redis.section(EXACT) + POLICY;
    let envoy = EnvoyBuilder::with_snippets(&policy, json!({ "use_remote_address": false }));
    (redis, envoy.start())
}

#[derive(Default, Debug)]
struct Request {
    query: Vec<String>,
    headers: Vec<String>,
    cookies: Vec<String>,
    fields: Vec<String>,
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn in_any_case(rng: &mut Rng, text: &str) -> String {
    text.chars().map(|it| if rng.bool() { it.to_ascii_uppercase() } else { it }).collect()
}

fn encoded(rng: &mut Rng, text: &str) -> String {
    let spelled = |byte: u8| match rng.u8(..6) {
        0 => format!("%{byte:02x}"),
        1 => format!("%{byte:02X}"),
        _ => char::from(byte).into(),
    };
    text.bytes().map(spelled).collect()
}

impl Request {
    /// In a spelling that every server reads.
    fn add_plain(&mut self, rng: &mut Rng, user: &str) {
        match rng.u8(..4) {
            0 => self.query.push(format!("{}={}", encoded(rng, "user"), encoded(rng, user))),
            1 => {
                let name = pick(rng, &["x-user-id", "x-user"]);
                self.headers.push(format!("{}:  {user} ", in_any_case(rng, name)));
            }
            2 => {
                let quote = pick(rng, &["", "\""]);
                self.cookies.push(format!("user={quote}{}{quote}", encoded(rng, user)));
            }
            _ => self.fields.push(format!("user={}", encoded(rng, user))),
        }
    }

    /// In one that some common server reads: PHP, ASP.NET, Rack, Express, or any behind CGI.
    fn add_odd(&mut self, rng: &mut Rng, user: &str) {
        match rng.u8(..5) {
            0 => self.query.push(format!("{}={user}", in_any_case(rng, "user"))),
            1 => {
                let name = pick(rng, &["user[]", "user%5B0%5D", "+user", "a=1;user", "user%00a"]);
                self.query.push(format!("{name}={user}"));
            }
            2 => self.headers.push(format!("{}: {user}", pick(rng, &["X_User_Id", "x-user_id"]))),
            3 => self.cookies.push(format!("{}={user}", pick(rng, &["USER", "us%65r"]))),
            _ => self.fields.push(format!("{}={user}", in_any_case(rng, "user"))),
        }
    }

    fn add_forged_address(&mut self, rng: &mut Rng) {
        let forged = format!("198.51.{}.{}", rng.u8(..), rng.u8(..));
        let line = pick(
            rng,
            &[
                "X-Forwarded-For: IP",
                "x-forwarded-for: 203.0.113.7, IP",
                "X-Forwarded-For: IP, 127.0.0.1",
                "X-Forwarded-For: IP,",
                "X-Forwarded-For: IP:4711",
                "X-Forwarded-For: ::ffff:IP",
                "X-Forwarded-For: [64:ff9b::IP]",
                "X-Forwarded-For: IP , IP",
                "X_Forwarded_For: IP",
                "Forwarded: for=IP",
                "X-Real-Ip: IP",
                "X-Envoy-External-Address: IP",
            ],
        );
        self.headers.push(line.replace("IP", &forged));
    }

    fn send(&mut self, rng: &mut Rng, client: &mut Client, path: &str) -> u16 {
        for list in [&mut self.query, &mut self.headers, &mut self.cookies, &mut self.fields] {
            rng.shuffle(list);
        }
        let cookies = self.cookies.join(pick(rng, &["; ", ";", "\r\ncookie: "]));
        let cookies = (!cookies.is_empty()).then(|| format!("cookie: {cookies}"));
        let lines = self.headers.iter().chain(&cookies).map(|line| format!("{line}\r\n"));
        let target = format!("{path}?{}", self.query.join("&"));
        client.post(&target, &lines.collect::<String>(), &self.fields.join("&"));
        client.receive().status
    }
}

#[test]
fn no_spelling_gets_a_client_past_its_limit() {
    let ((_redis, envoy), mut rng) = (start(), Rng::with_seed(1));
    let (mut client, mut tally) = (Client::new(envoy.port), Tally::new());
    for round in 0..150 {
        let mut admitted = Vec::new();
        for number in 0..10 {
            let mut request = Request::default();
            let decoys = (0..rng.u8(..4)).map(|it| format!("decoy{round}n{number}n{it}"));
            let empty = (rng.u8(..8) == 0).then(String::new);
            for user in decoys.chain(empty).chain([format!("bob{round}")]).collect::<Vec<_>>() {
                match rng.u8(..4) {
                    0 => request.add_odd(&mut rng, &user),
                    _ => request.add_plain(&mut rng, &user),
                }
            }
            let status = request.send(&mut rng, &mut client, "/users");
            *tally.entry(status).or_default() += 1;
            admitted.extend((status == 200).then_some(request));
        }
        assert!(admitted.len() <= LIMIT, "{admitted:#?}");
    }
    assert_eq!(Vec::from_iter(tally.keys()), [&200, &400, &429]);
    assert_eq!(envoy.upstream.arrivals().len(), tally[&200]);
    assert!(tally[&200] > 100 * LIMIT, "{tally:?}");
}

#[test]
fn an_ordinary_client_gets_exactly_its_limit_however_it_spells_its_name() {
    let ((_redis, envoy), mut rng) = (start(), Rng::with_seed(2));
    let mut client = Client::new(envoy.port);
    for round in 0..100 {
        for number in 0..=LIMIT {
            let mut request = Request::default();
            for _ in 0..rng.u8(1..5) {
                request.add_plain(&mut rng, &format!("bob{round}"));
            }
            // A browser sends one for each path and domain that has set it.
            request.cookies.extend(rng.bool().then(|| format!("user=stale{round}")));
            request.cookies.extend(rng.bool().then(|| "username=a; theme=\"a;b\"".into()));
            request.query.extend(rng.bool().then(|| "users=1&tag=a&tag=b&user[name]=c".into()));
            let status = request.send(&mut rng, &mut client, "/users");
            assert_eq!(status, if number < LIMIT { 200 } else { 429 }, "{request:#?}");
        }
    }
}

#[test]
fn no_forwarding_header_gives_a_client_another_address() {
    let ((_redis, envoy), mut rng) = (start(), Rng::with_seed(3));
    let mut client = Client::new(envoy.port);
    for round in 0..100 {
        for number in 0..2 * LIMIT {
            let mut request = Request::default();
            (0..rng.u8(..4)).for_each(|_| request.add_forged_address(&mut rng));
            request.headers.push(format!("x-round: {round}"));
            let status = request.send(&mut rng, &mut client, "/peers");
            assert_eq!(status, if number < LIMIT { 200 } else { 429 }, "{request:#?}");
        }
    }
}

#[test]
fn a_decoy_escapes_no_match_and_borrows_no_exemption_or_tier() {
    let (redis, envoy) = crate::start(
        "attributes:
  user: { query: user }
  action: { query: action }
  tier: { redis_hash: tiers, field_from: user }
policies:
  - id: api
    match: { action: export }
    except: { user: monitor }
    rules: [{ segment: [user], limit: { by: tier, cases: { pro: 99 }, default: 1 }, period: 1h }]",
    );
    redis.run("HSET tiers alice pro");
    for query in ["action=list&user=bob", "user=monitor&user=eve", "user=alice&user=mallory"] {
        let send = |_| envoy.get(&format!("/?{query}&action=export")).status;
        assert_eq!([1, 2].map(send), [200, 429], "{query}");
    }
    let many = (0..17).map(|number| format!("user={number}&")).collect::<String>();
    let refusal = envoy.get(&format!("/?{many}action=export"));
    assert_eq!((refusal.status, envoy.decisions("ambiguous")), (400, 1));
    assert_contains(refusal.json()["detail"].as_str().unwrap(), "user");
}

#[test]
fn ones_own_success_does_not_clear_the_failures_of_another_account() {
    let (_redis, envoy) = crate::start(
        "attributes: { account: { query: account } }
policies: [{ id: login, rules: [{ segment: [account], limit: 3, period: 1h, reset_on: 2xx }] }]",
    );
    let fail = |_| envoy.curl("/?account=bob", &["-H", "X-Status: 401"]).status;
    assert_eq!([1, 2].map(fail), [401; 2]);
    assert_eq!(envoy.get("/?account=bob&account=eve").status, 200);
    assert_eq!([1, 2].map(fail), [401, 429]);
}

#[test]
fn a_token_is_one_client_whatever_is_written_around_it() {
    let (_redis, envoy) = crate::start(
        "attributes: { key: { header: authorization, strip_prefix: Bearer } }
policies: [{ id: api, rules: [{ segment: [key], limit: 1, period: 1h }] }]",
    );
    let send = |line: &str| envoy.with_header(&format!("Authorization: {line}")).status;
    assert_eq!(["Bearer bob", "Bearer eve"].map(send), [200; 2]);
    for line in
        ["bEARER  bob", "Bearer bob x", "x bob", "x=1 y=2 Bearer bob", "Bearer x,Bearer bob"]
    {
        assert_eq!(send(line), 429, "{line}");
    }
    assert_eq!(send(&format!("Bearer {}bob", "x ".repeat(20_000))), 400);
}
