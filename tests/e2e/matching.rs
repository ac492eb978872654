//! `match` and `except`.

use crate::start;

#[test]
fn a_path_rule_cannot_be_dodged_and_an_exception_cannot_be_borrowed() {
    let (_redis, envoy) = start(
        "except: [{ path: [/api/health] }, { method: [options] }]
policies:
  - { id: api, match: { path: ['/api/*'] }, except: { path: ['/api/public/*'] }, rules: [{ segment: [], limit: 99, period: 1h }] }",
    );
    for path in [
        "/api",
        "/api/",
        "//api//x",
        "/API/x",
        "/x/../api/x",
        "/%61pi/x",
        "/api%2Fx",
        "/x/%2e%2e/api",
        "/api;v=1/x",
        "/api/x?y=/../../z",
        "/api/..%2F..%2Fx",
        "/api/%2e%2e/search",
        "/api/../search",
        "//%61pi/%2E./search",
        "/api/..;/search",
        "/api/x/../health",
        "/api/public/../secret",
        "/api/secret/..%2Fpublic/x",
    ] {
        assert!(envoy.get(path).is_counted(), "{path}");
    }
    for path in [
        "/",
        "/apix",
        "/x?y=/api/",
        "/api/health",
        "/API/Health?deep=1",
        "/api/public",
        "/api/public/x",
    ] {
        assert!(!envoy.get(path).is_counted(), "{path}");
    }
    assert!(!envoy.curl("/api/x", &["-X", "OPTIONS"]).is_counted());
}

#[test]
fn a_map_needs_all_of_its_attributes_and_a_list_one_of_its_maps() {
    let (_redis, envoy) = start(
        "attributes: { user: { header: x-user-id } }
policies:
  - id: api
    match: [{ host: '*.example.com', method: [POST, PUT] }, { user: ['bot-*'] }]
    except: { ip: [127.0.0.8/29] }
    rules: [{ segment: [], limit: 99, period: 1h }]",
    );
    for (arguments, is_counted) in [
        (&["-X", "PUT", "-H", "Host: A.example.com:80"][..], true),
        (&["-H", "Host: a.example.com"], false),
        (&["-X", "PUT"], false),
        (&["-H", "X-User-Id: bot-7"], true),
        (&["-H", "X-User-Id: bot-7", "--interface", "127.0.0.9"], false),
    ] {
        assert_eq!(envoy.curl("/", arguments).is_counted(), is_counted, "{arguments:?}");
    }
}

#[test]
fn get_covers_head() {
    let (_redis, envoy) = crate::start(
        "policies:
  - id: reads
    match: { method: [GET] }
    rules: [{ segment: [ip], limit: 9, period: 1h, cost: { by: method, cases: { GET: 4 } } }]
  - { id: writes, except: { method: [GET] }, rules: [{ segment: [ip], limit: 0 }] }",
    );
    assert_eq!([(); 3].map(|()| envoy.curl("/", &["--head"]).status), [200, 200, 429]);
}
