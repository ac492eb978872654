# yaml-language-server: $schema=../policy.schema.json
# An LLM gateway: requests, tokens and open streams for each organisation and model, by its tier.
# Every call needs a key, and one that is neither metered nor free is refused.
redis: { servers: ["127.0.0.1:6379"] }
body: { max_size: 32MiB } # prompts can hold images and files
response: { format: llm }
attributes:
  key: { header: [authorization, x-api-key, x-goog-api-key, api-key], strip_prefix: Bearer, secret: true }
  org: { redis_hash: "key:org", field_from: key } # HSET key:org <the key's SHA-256> acme
  tier: { redis_hash: "org:tier", field_from: org } # HSET org:tier acme scale
  model: { llm: model }
  prompt: { llm: prompt }
  input: { llm: uncached_input }
  output: { llm: output }
  background: { body: background }
  signature: { header: authorization, lowercase: true }
policies:
  - id: llm
    match: &metered
      method: POST
      path:
        - "*/completions" # OpenAI, and its copies under any prefix, such as Azure's
        - "*/responses"
        - "*/responses/compact"
        - "*/embeddings"
        - /v1/messages # Anthropic
        - "*models/*:generateContent" # Gemini and Vertex
        - "*models/*:streamGenerateContent"
        - "*models/*:embedContent"
        - "*models/*:batchEmbedContents"
        - "*models/*:rawPredict"
        - "*models/*:streamRawPredict"
        - "*/interactions"
        - /model/*/converse # Bedrock
        - /model/*/converse-stream
        - /model/*/invoke
        - /model/*/invoke-with-response-stream
        - /{version}/chat # Cohere and Ollama
        - /{version}/embed
        - /api/generate
    rules:
      - id: requests
        segment: [org, model]
        on_missing: unauthorized # 401 without a key, and 400 without a model
        limit: { by: tier, cases: { scale: 5000 }, default: 60 }
        period: 1m
        header_suffix: requests
      # A bucket makes an organisation repay all that its calls cost beyond their reservations.
      - id: input
        segment: [org, model]
        algorithm: token_bucket
        limit:
          by: tier
          cases:
            scale: { by: model, cases: { "*-mini": 8000000 }, default: 2000000 }
          default: { by: model, cases: { "*-mini": 800000 }, default: 200000 }
        period: 1m
        cost: { from: prompt, default: 1000 } # held from admission
        settle: { from: input } # what it costs in the end
        header_suffix: tokens
      - id: output
        segment: [org, model]
        algorithm: token_bucket
        limit: { by: tier, cases: { scale: 400000 }, default: 30000 }
        period: 1m
        # A usual answer, since one max_tokens can be the whole limit, and would shut out all others.
        cost: { by: path, cases: { "*embed*": 0 }, default: 1000 }
        settle: { from: output }
        header_suffix: output-tokens
      - id: streams
        segment: [org]
        algorithm: in_flight
        limit: { by: tier, cases: { scale: 200 }, default: 8 }

  - id: free
    match:
      - &listings
        method: GET
        path: ["/{version}/models/*", /openai/v1/models, "/v1/responses/{id}", /api/tags, /api/version]
      - &counting
        method: POST
        path:
          - /v1/messages/count_tokens
          - "*/responses/input_tokens"
          - "*models/*:countTokens"
          - /v1/moderations
          - /model/*/count-tokens
          - /api/show
    rules: [{ segment: [org], on_missing: unauthorized, limit: unlimited }]

  # Batches, WebSockets, files and the rest, whose tokens no response reports.
  - id: closed
    except: [*metered, *listings, *counting]
    response: &forbidden
      status: 403
      headers: []
      add_headers: { x-amzn-errortype: AccessDeniedException }
      body: >-
        {"type":"error","message":"The gateway cannot meter this call.",
        "error":{"type":"permission_error","message":"The gateway cannot meter this call.","status":"PERMISSION_DENIED"}}
      content_type: application/json
    rules: &never [{ segment: [org], on_missing: unauthorized, limit: 0, period: 1m }]

  # Its usage comes only when the client fetches the answer.
  - id: background
    match: { method: POST, path: ["*/responses", "*/interactions"], background: "*" }
    except: { background: "false" }
    response: *forbidden
    rules: *never

  # A signed Accept-Encoding is passed on, and Bedrock is the one upstream that checks the signature.
  # From any other, a client could get a compressed answer, and hide its usage so.
  - id: compressed
    match: { signature: "pattern:aws4-*accept-encoding*" }
    except: { path: /model/* }
    response: *forbidden
    rules: *never
