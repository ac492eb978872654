//! What a client writes: paths, queries, cookies, lists, credentials and addresses.

use std::sync::LazyLock;

use fastrand::Rng;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

use super::mutator::mutate;
use crate::canonical;
use crate::config::{AttributeId, Config};
use crate::host::framing::map_fields;
use crate::request::Attributes;
use crate::testing::{request, yaml};

pub const PATHS: &[&[u8]] = &[
    b"/api/v1/users/7?name=a+b&n=%41#top",
    b"//API/./x/..;p=1/%2e%2E/caf%C3%89/",
    b"/a%2Fb%252F\xc4\xb0\xce\xa3?&=&name",
];
pub const PAIRS: &[&[u8]] = &[PATHS[0], PATHS[2], b"a=\"b c\"; name=%41;;=;x"];
pub const ADDRESSES: &[&[u8]] = &[
    b"6.6.6.6, [2001:db8::6%eth0]:443, ::ffff:6.6.6.6",
    b"for=6.6.6.6;host=\"a\\\"b\", For=\"[2001:db8::6]:_x\"",
    b"2001:db8:6:6:6:6:6:6:46532",
];

fn encoded(bytes: &[u8]) -> Vec<u8> {
    percent_encode(bytes, NON_ALPHANUMERIC).to_string().into()
}

fn without(bytes: &[u8], unwanted: &[u8]) -> Vec<u8> {
    bytes.iter().copied().filter(|byte| !unwanted.contains(byte)).collect()
}

/// A clean path has nothing left to clean, and no spelling changes it.
pub fn path(input: &[u8], _: &mut Rng) {
    let clean = canonical::path(input);
    let mut segments = clean.strip_prefix(b"/").unwrap().split(|byte| *byte == b'/');
    assert!(clean == b"/" || segments.all(|it| !matches!(it, b"" | b"." | b"..")));
    for spelling in [encoded(&clean), input.to_ascii_uppercase(), [b"/x/..//", input].concat()] {
        assert_eq!(canonical::path(&spelling), clean, "{}", spelling.escape_ascii());
    }
    let others = canonical::other_paths(input, &clean).into_iter().map(|(_, path)| path);
    assert!(others.chain([clean]).any(|path| path == canonical::path_as_sent(input)));
}

static PARAMETER: LazyLock<Value> =
    LazyLock::new(|| yaml("attributes: { id: { path: '/users/{id}/posts' } }\npolicies: []"));

/// An id is read whole and in its case, however the path around it is spelled.
pub fn path_parameter(input: &[u8], rng: &mut Rng) {
    let (config, id) =
        (Config::from_tree(&PARAMETER).unwrap(), [b"x", &without(input, b"/")[..]].concat());
    let before = rng.choice(["/users/", "//USERS;a/./", "/a/../%75sers/%2e/"]).unwrap();
    let target = [before.as_bytes(), &encoded(&id), b";b/Posts/?", input].concat();
    let read = |target: &[u8]| {
        let request = request(&[(":path", target)]);
        Attributes::new(&config, &request)
            .value(config.attributes.find("id").unwrap())
            .map(<[u8]>::to_vec)
    };
    assert_eq!(read(&target), Some(id));
    assert!(read(&[b"/users/", input].concat()).is_none_or(|id| !id.is_empty()));
}

pub const LISTS: &[&[u8]] = &[
    b"\x02\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0a\0\0bc\0\0",
    "read, ,WRITE, Stra\u{df}e".as_bytes(),
    b"Basic Ym9iOmh1bnRlcjI=",
];

static LIST: LazyLock<Value> = LazyLock::new(|| {
    yaml(
        "attributes: { a: { basic_auth: user, header: a, split: ',', lowercase: true } }\npolicies: []",
    )
});

/// A list is a set, and a map's fields are inside the map.
pub fn list(input: &[u8], _: &mut Rng) {
    let config = Config::from_tree(&LIST).unwrap();
    let read = |name: &str, value: &[u8]| {
        let request = request(&[(name, value)]);
        Attributes::new(&config, &request)
            .value(config.attributes.find("a").unwrap())
            .map(<[u8]>::to_vec)
    };
    assert_eq!(read("a", &[b"x,", input].concat()), read("a", &[b",", input, b",X"].concat()));
    assert!(read("authorization", input).is_none_or(|user| !user.is_empty()));
    let fields = map_fields(input).unwrap_or_default();
    assert!(fields.iter().flatten().map(|it| it.len() + 5).sum::<usize>() <= input.len());
}

static QUERY_AND_COOKIE: LazyLock<Value> = LazyLock::new(|| {
    yaml("attributes: { q: { query: wanted }, c: { cookie: wanted } }\npolicies: []")
});

/// A value is read whole, whatever surrounds it.
pub fn query_and_cookie(input: &[u8], rng: &mut Rng) {
    let (config, value) = (Config::from_tree(&QUERY_AND_COOKIE).unwrap(), mutate(rng, PAIRS));
    // The first value is compared, so what comes before cannot spell its `w`, even as %77.
    let before = without(input, b"w7");
    let target =
        [b"/?", &without(&before, b"#")[..], b"&wanted=", &encoded(&value), b"&", input].concat();
    let cookie = [&before[..], b"; wanted=", &encoded(&value), b";", input].concat();
    let request = request(&[(":path", &target), ("cookie", &cookie)]);
    let attributes = Attributes::new(&config, &request);
    for name in ["q", "c"] {
        let read = attributes.value(config.attributes.find(name).unwrap());
        assert_eq!(read.unwrap_or_default(), value, "{name}");
    }
}

/// A header's name, the entry that a proxy adds to it, and a document that trusts that proxy.
static HEADERS: LazyLock<[(&str, &str, Value); 3]> = LazyLock::new(|| {
    [
        ("x-forwarded-for", "192.0.2.7"),
        ("forwarded", "for=192.0.2.7;host=\"a,b;c\""),
        ("cloudfront-viewer-address", "::ffff:192.0.2.7:443"),
    ]
    .map(|(name, entry)| {
        (
            name,
            entry,
            yaml(&format!("client_ip: {{ trusted_hops: 1, header: {name} }}\npolicies: []")),
        )
    })
});

/// Nothing that a client puts before a proxy's entry changes its address.
pub fn address(input: &[u8], rng: &mut Rng) {
    let (name, entry, document) = rng.choice(&*HEADERS).unwrap();
    let config = Config::from_tree(document).unwrap();
    let ip_of = |line: &[u8]| {
        let request = request(&[(name, line)]);
        Attributes::new(&config, &request).value(AttributeId::IP).unwrap().to_vec()
    };
    assert_eq!(ip_of(&[input, b", ", entry.as_bytes()].concat()), b"192.0.2.7");
    let any = ip_of(input);
    assert_eq!(canonical::address(&any).unwrap().to_string().as_bytes(), any, "one spelling");
}
