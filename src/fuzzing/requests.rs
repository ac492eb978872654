//! What a client writes: paths, queries, cookies and addresses.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::mutator::{fuzz, mutate};
use crate::canonical;
use crate::config::{AttributeId, Config};
use crate::request::Attributes;
use crate::testing::{request, yaml};

const TARGETS: &[&[u8]] = &[
    b"/api/v1/users/7?name=a+b&n=%41#top",
    b"//API/./x/..;p=1/%2e%2E/caf%C3%89/",
    b"/a%2Fb%252F\xc4\xb0\xce\xa3?&=&name",
];

fn encoded(bytes: &[u8]) -> Vec<u8> {
    percent_encode(bytes, NON_ALPHANUMERIC).to_string().into()
}

fn without(bytes: &[u8], unwanted: &[u8]) -> Vec<u8> {
    bytes.iter().copied().filter(|byte| !unwanted.contains(byte)).collect()
}

#[test]
fn a_clean_path_has_nothing_left_to_clean_and_no_spelling_changes_it() {
    fuzz(TARGETS, |input, _| {
        let clean = canonical::path(input);
        let mut segments = clean.strip_prefix(b"/").unwrap().split(|byte| *byte == b'/');
        assert!(clean == b"/" || segments.all(|it| !matches!(it, b"" | b"." | b"..")));
        for spelling in [encoded(&clean), input.to_ascii_uppercase(), [b"/x/..//", input].concat()]
        {
            assert_eq!(canonical::path(&spelling), clean, "{}", spelling.escape_ascii());
        }
        let forms = [canonical::other_paths(input, &clean), vec![clean]].concat();
        assert!(forms.contains(&canonical::path_as_sent(input)));
    });
}

#[test]
fn a_value_in_a_query_or_a_cookie_is_read_whole_whatever_surrounds_it() {
    let document =
        yaml("attributes: { q: { query: wanted }, c: { cookie: wanted } }\npolicies: []");
    let samples = [TARGETS, &[b"a=\"b c\"; name=%41;;=;x"]].concat();
    fuzz(&samples, |input, rng| {
        let (config, value) = (Config::from_tree(&document).unwrap(), mutate(rng, &samples));
        let target =
            [b"/?", &without(input, b"#")[..], b"&wanted=", &encoded(&value), b"&", input].concat();
        let cookie = [input, b"; wanted=", &encoded(&value), b";", input].concat();
        let request = request(&[(":path", &target), ("cookie", &cookie)]);
        let attributes = Attributes::new(&config, &request);
        for name in ["q", "c"] {
            let read = attributes.value(config.attributes.find(name).unwrap());
            assert_eq!(read.unwrap_or_default(), value, "{name}");
        }
    });
}

#[test]
fn nothing_that_a_client_puts_before_a_proxys_entry_changes_its_address() {
    let samples: &[&[u8]] = &[
        b"6.6.6.6, [2001:db8::6%eth0]:443, ::ffff:6.6.6.6",
        b"for=6.6.6.6;host=\"a\\\"b\", For=\"[2001:db8::6]:_x\"",
        b"2001:db8:6:6:6:6:6:6:46532",
    ];
    let headers = [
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
    });
    fuzz(samples, |input, rng| {
        let (name, entry, document) = rng.choice(&headers).unwrap();
        let config = Config::from_tree(document).unwrap();
        let ip_of = |line: &[u8]| {
            let request = request(&[(name, line)]);
            Attributes::new(&config, &request).value(AttributeId::IP).unwrap().to_vec()
        };
        assert_eq!(ip_of(&[input, b", ", entry.as_bytes()].concat()), b"192.0.2.7");
        let any = ip_of(input);
        assert_eq!(canonical::address(&any).unwrap().to_string().as_bytes(), any, "one spelling");
    });
}
