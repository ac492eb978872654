//! The model of an LLM call, where it is not simply the body's `model`.

/// The collections of Gemini and Vertex, in which a path ends in `NAME:method`.
const COLLECTIONS: [&[u8]; 3] = [b"models", b"tunedModels", b"endpoints"];

/// Gemini's bodies name a model with its collection or without.
pub fn without_collection(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"models/").unwrap_or(name)
}

pub fn in_path(segments: &[Vec<u8>]) -> Option<Vec<u8>> {
    if let [.., collection, last] = segments
        && COLLECTIONS.iter().any(|it| it.eq_ignore_ascii_case(collection))
    {
        return last.rsplitn(2, |byte| *byte == b':').nth(1).map(Vec::from);
    }
    let after = |name: &[u8]| {
        segments.get(segments.iter().position(|it| it.eq_ignore_ascii_case(name))? + 1..)
    };
    // Azure has `/deployments/NAME/...`. Bedrock has `/model/ID/method`, and an ARN has a slash.
    let of_bedrock = || Some(after(b"model")?.split_last()?.1.join(&b'/'));
    after(b"deployments").and_then(<[_]>::first).cloned().or_else(of_bedrock)
}
