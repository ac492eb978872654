//! Attributes, from what a client sends to their values.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Attributes;
use super::response::Response;
use super::signature::is_signed;
use super::value::plain_path;
use crate::canonical;
use crate::testing::{config, request};

/// The value of the attribute `a`, which has these fields.
fn value(fields: &str, headers: &[(&str, &str)]) -> Option<String> {
    let config = config(&format!("attributes: {{ a: {{ {fields} }} }}\npolicies: []"));
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
    let request = request(&headers);
    let attributes = Attributes::new(&config, &request);
    let value = attributes.value(config.attributes.find("a").unwrap());
    value.map(|value| String::from_utf8(value.to_vec()).unwrap())
}

#[test]
fn a_path_gives_the_own_segment_of_the_first_template_that_fits_or_else_that_template() {
    let templates =
        "path: ['/guilds/{g}/channels/{a}', '/channels/{a}/*', '*/by/{a}', '/users/{id}']";
    for (path, expected) in [
        ("/channels/Ab1/messages/7", Some("Ab1")),
        ("/channels/ab1", Some("ab1")),
        ("//CHANNELS/./x/../%41b1;v=2/?q=/", Some("Ab1")),
        ("/channels%2FAb1%2Fmessages", Some("Ab1")),
        ("/channels/%C4%B0d/by/x", Some("İd")),
        ("/İ/İ/by/Zoë", Some("Zoë")),
        ("/guilds/1/channels/2", Some("2")),
        ("/guilds/1/ch%61nnels/a%2Fb", Some("a/b")),
        ("/guilds/1/channels/%2e%2e", Some("..")),
        ("/users/7", Some("/users/{id}")),
        ("/users/7/x", None),
        ("/channels/", None),
    ] {
        assert_eq!(value(templates, &[(":path", path)]).as_deref(), expected, "{path}");
    }
}

#[test]
fn a_path_that_is_taken_as_it_stands_is_clean() {
    assert_eq!(plain_path(b"/v1/a-b_c.json?X=%2e//"), Some(&b"/v1/a-b_c.json"[..]));
    const BYTES: &[u8; 8] = b"/.aA%;?#";
    for (length, number) in
        (0..=6).flat_map(|it| (0..1 << (3 * it)).map(move |number| (it, number)))
    {
        let target = Vec::from_iter((0..length).map(|place| BYTES[number >> (3 * place) & 7]));
        let is_right = plain_path(&target).is_none_or(|path| path == canonical::path(&target));
        assert!(is_right, "{}", target.escape_ascii());
    }
}

#[test]
fn basic_credentials_are_one_value_however_they_are_spelled_and_a_bearer_token_is_still_read() {
    let fields = "header: authorization, strip_prefix: Bearer, basic_auth: user";
    let of = |fields, line: &str| value(fields, &[("authorization", line)]);
    assert_eq!(BASE64_STANDARD.encode("bob?>:a:b"), "Ym9iPz46YTpi");
    for line in ["Basic Ym9iPz46YTpi", "bAsIc \t Ym9i.Pz46YQ", "Basic Ym9iPz46YR==", "Bearer bob?>"]
    {
        assert_eq!(of(fields, line).as_deref(), Some("bob?>"), "{line}");
    }
    assert_eq!(of("basic_auth: password", "Basic Ym9iPz46YTpi").as_deref(), Some("a:b"));
    assert_eq!(of("basic_auth: user", "Basic Pz8_Og"), of("basic_auth: user", "Basic Pz8/Og=="));
    for line in ["Basic OnNlY3JldA==", "Basic", "Basic !", "Basic Ym9iOg==AAAA"] {
        assert_eq!(of(fields, line), None, "{line} has no user, and is no token");
    }
}

#[test]
fn a_list_is_a_set_of_its_trimmed_items() {
    let of = |lines: &[&str]| {
        let headers: Vec<_> = lines.iter().map(|line| ("h", *line)).collect();
        value("header: h, split: ',', lowercase: true", &headers)
    };
    for lines in [&["b+c,a"][..], &[" A , B+C,,a,"], &["a", "b+c"]] {
        assert_eq!(of(lines).as_deref(), Some("a+b%2Bc"), "{lines:?}");
    }
    assert_eq!([of(&["a,A"]), of(&[" , "])], [Some("a".to_owned()), None]);
    let numbers = |count: usize| (0..count).map(|it| format!("{it},")).collect::<String>();
    assert_eq!([256, 257].map(|count| of(&[&numbers(count)]).is_some()), [true, false]);
}

#[test]
fn a_grpc_status_counts_as_its_http_equivalent() {
    let grpc = ("content-type", "application/grpc+proto");
    for (headers, expected) in [
        (&[(":status", "200"), ("grpc-status", "16")][..], Some(200)),
        (&[(":status", "200"), grpc, ("grpc-status", "16")], Some(401)),
        (&[(":status", "200"), grpc, ("grpc-status", "0")], Some(200)),
        (&[(":status", "200"), grpc, ("grpc-status", "99")], Some(500)),
        (&[(":status", "200"), grpc], None),
        (&[(":status", "502"), grpc], Some(502)),
    ] {
        let response =
            Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.to_string())));
        assert_eq!(response.status(), expected, "{headers:?}");
    }
}

#[test]
fn a_model_is_read_from_the_path_as_each_provider_writes_it() {
    let arn = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.nova-v1:0";
    let encoded = format!("/model/{}/converse-stream", arn.replace(':', "%3A").replace('/', "%2F"));
    for (path, expected) in [
        ("/v1/models/Gem-2.5:generateContent", Some("Gem-2.5")),
        ("/v1beta//models/Gem-2.5%3AstreamGenerateContent?alt=sse", Some("Gem-2.5")),
        ("/v1/projects/model/locations/eu/publishers/a/models/c@1:rawPredict", Some("c@1")),
        ("/v1beta/tunedModels/mine:generateContent", Some("mine")),
        ("/openai/deployments/model/chat/completions?api-version=1", Some("model")),
        ("/model/amazon.nova-v1:0/invoke", Some("amazon.nova-v1:0")),
        (&encoded, Some(arn)),
        ("/v1/chat/completions", None),
        ("/models/embeddings", None),
        ("/model/converse", None),
    ] {
        assert_eq!(value("llm: model", &[(":path", path)]).as_deref(), expected, "{path}");
    }
}

#[test]
fn a_sigv4_signature_gives_its_access_key_where_a_token_is_wanted_and_there_is_no_other() {
    let line =
        "AWS4-HMAC-SHA256 Credential=AKID/20260101/us-east-1/bedrock/aws4_request, Signature=1";
    let (fields, signed) =
        ("header: [authorization, k], strip_prefix: Bearer", ("authorization", line));
    assert_eq!(value(fields, &[signed]).as_deref(), Some("AKID"));
    assert_eq!(value(fields, &[signed, ("k", "own")]).as_deref(), Some("own"));
    assert_eq!(value("header: authorization", &[signed]).as_deref(), Some(line));
}

#[test]
fn a_header_is_signed_if_a_signature_lists_it_and_is_the_requests_credential() {
    let sigv4 = "AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=accept-encoding;host, Signature=1";
    let presigned = (":path", "/?X-Amz-SignedHeaders=accept-encoding%3Bhost&X-Amz-Signature=1");
    let message = ("signature-input", r#"s=("@method" "accept-encoding");keyid="a""#);
    let cases: [(&[(&str, &str)], bool); 10] = [
        (&[("authorization", sigv4), ("x-api-key", "k")], true),
        (&[("authorization", r#"Signature keyId="a",headers="date accept-encoding""#)], true),
        (&[presigned], true),
        (&[message], true),
        (&[("authorization", &sigv4.replace("accept-", "content-"))], false),
        (&[("authorization", "Bearer k SignedHeaders=accept-encoding")], false),
        (&[("authorization", &format!("{sigv4},Token k"))], false),
        (&[presigned, ("authorization", "Bearer k")], false),
        (&[message, ("x-api-key", "k")], false),
        (&[], false),
    ];
    for (headers, expected) in cases {
        let lines: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
        assert_eq!(is_signed(&request(&lines), "accept-encoding"), expected, "{headers:?}");
    }
}
