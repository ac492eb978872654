//! The plans of `docs/recipes.md`.

use serde_json::json;

use crate::examples::start;
use crate::support::*;

/// Sends until the answer is not `usual`, which takes longer where a short window keeps reopening.
fn first_other(envoy: &Envoy, usual: u16, request: &str, headers: &str) -> Response {
    let (mut client, mut found) = (Client::new(envoy.port), None);
    eventually("the limit is met", || {
        found = (0..200)
            .map(|_| client.request(request, headers.as_bytes()))
            .find(|it| it.status != usual);
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn github() {
    let (redis, envoy) = start("github");
    let [one, other] = ["ghp_one", "ghp_other"].map(sha256);
    redis.run(&format!("HSET token:user {one} alice {other} alice"));
    redis.run("HSET user:plan alice enterprise");
    let token = "Authorization: Bearer ghp_one";
    assert_eq!(
        [envoy.get("/repos"), envoy.with_header("Authorization: Bearer made-up")]
            .map(|it| it.remaining()),
        [59, 58]
    );
    assert_eq!(envoy.with_header(token).remaining(), 14_999);
    assert_eq!(envoy.curl("/", &["-H", token, "-H", "X-Status: 304"]).remaining(), 14_999);
    assert_eq!(envoy.curl("/", &["-u", "alice:ghp_other"]).remaining(), 14_998);

    let refusal = first_other(&envoy, 200, "GET /search/code", &format!("{token}\r\n"));
    assert_eq!((refusal.status, refusal.header("x-ratelimit-resource")), (429, Some("search")));
    let quotas = envoy.curl("/rate_limit", &["-H", token]).json();
    let used = |it: &serde_json::Value| json!([it["rule"], it["used"]]);
    let used: Vec<_> = quotas["rules"].as_array().unwrap().iter().map(used).collect();
    assert_eq!(used, [json!(["core.user", 2]), json!(["search.user", 30])]);

    let refusal = first_other(&envoy, 200, "POST /issues", &format!("{token}\r\n")).json();
    assert_eq!(
        [&refusal["status"], &refusal["title"], &refusal["violated-policies"]],
        [&json!(403), &json!("Forbidden"), &json!(["secondary.points"])]
    );
}

#[test]
fn stripe() {
    let (_redis, envoy) = start("stripe");
    let limit = |path, key| envoy.curl(path, &["-u", key]).limit();
    assert_eq!(envoy.get("/v1/balance").status, 401);
    assert_eq!([limit("/v1/balance", "sk_live_a:"), limit("/v1/balance", "sk_test_a:")], [100, 25]);
    assert_eq!(
        [limit("/v1/customers/cus_1", "sk_live_a:"), limit("/v1/files", "sk_live_a:")],
        [25, 20]
    );

    let update = |path: &str, key: [&str; 2]| envoy.curl(path, &["-X", "POST", key[0], key[1]]);
    for _ in 0..10 {
        assert_eq!(update("/v1/subscriptions/sub_A", ["-u", "sk_live_b:"]).status, 200);
    }
    let bearer = ["-H", "Authorization: Bearer sk_live_b"];
    for spelling in ["/v1/subscriptions/sub_A", "//V1/x/../Subscriptions/sub%5f%41;v=2/?x"] {
        let refusal = update(spelling, bearer);
        assert_eq!(refusal.header("stripe-rate-limited-reason"), Some("resource.updates"));
        assert_eq!(refusal.json()["error"]["message"], "Too many requests: resource.updates");
    }
    assert_eq!(update("/v1/subscriptions/sub_a", bearer).status, 200, "another id");

    let mut slow = [envoy.port; 20].map(Client::new);
    slow.iter_mut()
        .for_each(|it| it.send("GET /", b"authorization: sk_live_c\r\nx-delay: 60000\r\n"));
    eventually("all are open", || envoy.metric(&["slidegate_in_flight{"]) == 20);
    let refusal = envoy.curl("/", &["-u", "sk_live_c:"]);
    assert_eq!(refusal.header("stripe-rate-limited-reason"), Some("global.concurrency"));
}

#[test]
fn discord() {
    let (_redis, envoy) = start("discord");
    let bot = "authorization: Bot b0t\r\n";
    let refusal = first_other(&envoy, 200, "POST /api/v10/channels/1/messages", bot);
    let retry_after = refusal.number("retry-after");
    assert_eq!(
        refusal.json(),
        json!({ "message": "You are being rate limited.", "retry_after": retry_after, "global": false })
    );
    assert_eq!((refusal.limit(), refusal.header("x-ratelimit-bucket")), (5, Some("route.bucket")));
    assert_eq!(envoy.curl("/api/v10/channels/2/messages", &["-H", bot.trim()]).remaining(), 4);

    let disguised = "GET /api/v10/guilds/3/members/..%2F..%2F";
    let (mut client, began) = (Client::new(envoy.port), now());
    let statuses =
        (4..40).map(|guild| client.request(&format!("{disguised}{guild}"), bot.as_bytes()).status);
    assert!(
        statuses.filter(|it| *it == 200).count() as u64 <= 5 * (1 + began.elapsed().as_secs() / 5)
    );

    let refusal = first_other(&envoy, 200, "GET /api/v10/users/@me", bot);
    assert_eq!((refusal.header("x-ratelimit-global"), refusal.is_counted()), (Some("true"), false));

    let tally = flood_each(&[&envoy], 16, 10_001, |bot| {
        format!("authorization: {bot}\r\nx-status: 401\r\n")
    });
    assert_eq!(tally, [(401, 10_000), (429, 1)].into());
    assert!(envoy.get("/").number("retry-after") > 3500);
}

#[test]
fn lockout() {
    let (redis, envoy) = start("lockout");
    let log_in = |account: &str, from: &str, status: u16| {
        let (user, status) = (format!("{account}:guess"), format!("X-Status: {status}"));
        envoy.curl("/login", &["-X", "POST", "--interface", from, "-u", &user, "-H", &status])
    };
    let statuses = [401, 401, 401, 401, 200, 401, 401, 401, 401, 401];
    assert_eq!(statuses.map(|status| log_in("bob", "127.0.0.1", status).status), statuses);
    for (spelling, neighbour) in
        [("bob", "127.0.0.1"), ("Bob", "127.0.0.2"), (" BOB ", "127.0.0.1")]
    {
        let refusal = log_in(spelling, neighbour, 200);
        assert!(
            refusal.status == 429 && refusal.number("retry-after") > 800 && !refusal.is_counted()
        );
    }
    assert!(redis.keys().contains(&"ratelimit:{bob,127.0.0.0/24}:v1:login.lockout:ban".to_owned()));
    assert_eq!(log_in("bob", "127.0.1.1", 200).status, 200, "the owner, elsewhere");
}

#[test]
fn an_llm_gateway() {
    let (redis, envoy) = start("llm");
    let key = sha256("sk-1");
    redis.run(&format!("HSET key:org {key} acme"));
    redis.run("HSET org:tier acme scale");
    let chat = |key: &str, model: &str| {
        let body = format!("{:40}", json!({ "model": model, "max_tokens": 90 }).to_string());
        envoy.curl(
            "/v1/chat/completions",
            &["-H", &format!("Authorization: Bearer {key}"), "-d", &body],
        )
    };
    let remaining = |reply: Response| {
        ["requests", "tokens"].map(|it| reply.number(&format!("x-ratelimit-remaining-{it}")))
    };
    assert_eq!(remaining(chat("sk-1", "large")), [4999, 1_999_990]);
    assert_eq!(remaining(chat("sk-1", "x-mini")), [4999, 7_999_990]);
    assert_eq!(chat("made-up", "large").json()["error"]["type"], "authentication_error");
    assert_eq!(chat("sk-1", "").json()["error"]["message"], "The request has no model.");

    // A body cannot take a call off the counter of the model in its path.
    let gemini = |method: &str, body: &str| {
        let path = format!("/v1/models/gem:{method}");
        remaining(envoy.curl(&path, &["-H", "x-goog-api-key: sk-1", "-d", body]))[0]
    };
    assert_eq!(gemini("generateContent", r#"{"model":"decoy"}"#), 4999);
    assert_eq!(gemini("streamGenerateContent", "{}"), 4998);
    assert_eq!(gemini("embedContent", r#"{"model":"models/gem"}"#), 4997);

    let websocket = ["-H", "Connection: upgrade", "-H", "Upgrade: websocket"];
    let forged = "Authorization: AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=accept-encoding";
    let calls: [(&str, &[&str], u16); 9] = [
        ("/v1/completions", &["-d", r#"{"model":"m"}"#], 200),
        ("/api/chat", &["-d", r#"{"model":"m"}"#], 200),
        ("/v1/messages/count_tokens", &["-d", "{}"], 200),
        ("/v1/models", &[], 200),
        ("/v1/messages/batches", &["-d", "{}"], 403),
        ("/v1/files", &["-F", "file=a"], 403),
        ("/v1/responses", &websocket, 403),
        ("/v1/messages", &["-d", r#"{"model":"m"}"#, "-H", forged], 403),
        ("/model/m/invoke", &["-d", "{}", "-H", forged], 200),
    ];
    for (path, arguments, status) in calls {
        assert_eq!(envoy.curl(path, arguments).json()["error"]["status"], "UNAUTHENTICATED");
        let response = envoy.curl(path, &[arguments, &["-H", "x-api-key: sk-1"]].concat());
        assert_eq!(response.status, status, "{path}");
        assert!(status != 403 || response.json()["error"]["type"] == "permission_error");
    }
}

#[test]
fn the_tool_calls_of_an_mcp_server() {
    let (_redis, envoy) = start("mcp");
    let call = json!({ "jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": { "name": "send_email" } });
    let [.., last, refusal] =
        [(); 6].map(|()| envoy.curl("/mcp", &["-H", "X-User-Id: a", "-d", &call.to_string()]));
    assert_eq!((last.status, refusal.status), (200, 429));
    let (wait, refusal) = (refusal.number("retry-after"), refusal.json());
    assert_eq!((&refusal["jsonrpc"], &refusal["error"]["code"]), (&json!("2.0"), &json!(429)));
    assert_eq!(refusal["error"]["data"], json!({ "rule": "tools.each", "retryAfter": wait }));
}

#[test]
fn a_login_by_the_account_in_the_body() {
    let (_redis, envoy) = start("login-form");
    let log_in = |body: &str, status: u16| {
        envoy.curl("/login", &["-d", body, "-H", &format!("X-Status: {status}")]).status
    };
    let bodies = ["email=bob%40example.com&password=x", r#"{"email":"Bob@Example.com"}"#];
    assert_eq!(
        [401, 401, 401, 401, 200].map(|it| log_in(bodies[0], it)),
        [401, 401, 401, 401, 200]
    );
    assert_eq!(
        [0, 1, 0, 1, 0, 1].map(|it| log_in(bodies[it], 401)),
        [401, 401, 401, 401, 401, 429]
    );
    assert_eq!(log_in("email=alice", 200), 200);
    assert_contains(&envoy.policy.run("status ip=127.0.0.1").ok(), "100 per 10m  9 ");
}

#[test]
fn a_save_blocks_a_network_and_exempts_a_customer() {
    let redis = Redis::start();
    let digest = sha256("sk-one");
    redis.run(&format!("HSET key:customer {digest} globex"));
    let policy = redis.example("block-and-exempt").replace("1m", "1h");
    let envoy = EnvoyBuilder::new(&policy).run("--watch");
    assert_eq!(first_other(&envoy, 200, "GET /", "x-api-key: sk-one\r\n").status, 429);
    let from = |ip: &str| envoy.curl("/", &["-H", "X-Api-Key: sk-one", "--interface", ip]).status;
    let saved =
        policy.replace("[acme]", "[acme, globex]").replace("198.51.100.0/24", "127.0.9.0/24");
    std::fs::write(envoy.policy.path(), saved).unwrap();
    envoy.await_log("slidegate: applied");
    eventually("the save applies", || [from("127.0.9.1"), from("127.0.0.1")] == [403, 200]);
}
