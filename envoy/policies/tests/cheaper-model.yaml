# slidegate test envoy/policies/cheaper-model.yaml envoy/policies/tests/cheaper-model.yaml
request:
  url: /v1/chat/completions
  attributes: { team: acme }
  body: { model: large, max_tokens: 1000, messages: [{ role: user, content: Hello }] }
cases:
  - name: past the budget, calls are marked, and cost what the model that answered does
    steps:
      - times: 10
        response: { body: { model: large, usage: { prompt_tokens: 1000, completion_tokens: 666467 } } }
        expect: { overage: [] }
        last: { overage: [], crossed: { spend.month: 100% } }
      - times: 20
        response: { body: { model: small, usage: { prompt_tokens: 4000, completion_tokens: 999000 } } }
        expect: { overage: spend.month, headers: { x-ratelimit-remaining: 0 } }
        last: { used: { spend.month: $120.00005 } }
      - { expect: { refused_by: spend.month } }
      - { wait: 31d, expect: { overage: [] } }
  - name: a call that would hide its usage is refused
    steps:
      - { request: { url: /v1/batches }, expect: { status: 403 } }
      - { request: { url: /v1/responses, body: { model: large, background: true } }, expect: { status: 403 } }
      - request: { headers: { authorization: "AWS4-HMAC-SHA256 Credential=k/x, SignedHeaders=accept-encoding" } }
        expect: { status: 403 }
