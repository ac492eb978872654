# slidegate test envoy/policies/budgets.yaml envoy/policies/tests/budgets.yaml
request:
  url: /v1/chat/completions
  headers: { authorization: Bearer sk-one }
  attributes: { team: acme } # in place of the value in Redis
  body: { model: large, max_tokens: 1000, messages: [{ role: user, content: Hello }] }
response: # $10.50 at the rates for long prompts
  body: { usage: { prompt_tokens: 1000000, completion_tokens: 200000 } }
cases:
  - name: a call costs what its response reports, and a cached token costs less
    response:
      body: { usage: { prompt_tokens: 1000, completion_tokens: 100, prompt_tokens_details: { cached_tokens: 800 } } }
    steps:
      - expect: { used: { spend.team: $0.00234, spend.key: $0.00234 } }
  - name: one key cannot spend its team's month in a day
    steps:
      - { times: 6, expect: admitted, last: { refused_by: spend.key, body_contains: insufficient_quota } }
      - { request: { headers: { authorization: Bearer sk-two } }, expect: { used: { spend.team: $63 } } }
      - { wait: 1d, expect: admitted }
  - name: a team is told at 80%, stopped at 100%, and goes on after a grant
    request: { headers: { authorization: "Bearer sk-${n}" } }
    steps:
      - { times: 39, expect: { crossed: { spend.team: [] } }, last: { crossed: { spend.team: 80% } } }
      - { times: 10, expect: admitted, last: { refused_by: spend.team } }
      - { request: { body: { model: local-8b } }, expect: uncounted }
      - { grant: { spend.team: $20 }, times: 3, expect: admitted, last: { refused_by: spend.team } }
      - { wait: 31d, expect: { used: { spend.team: $10.50 } } }
  - name: a team can have a budget of its own
    request: { attributes: { budget: $20.50 } }
    steps:
      - { times: 3, expect: admitted, last: { refused_by: spend.team } }
  - name: a model without a price is never free
    steps:
      - { request: { body: { model: brand-new } }, expect: { status: 400 } }
  - name: a grant raises what a call can reserve
    request: { attributes: { budget: $1 }, body: { model: large, max_tokens: 666000 } } # about $10
    response: { duration: 1m }
    steps:
      - { grant: { spend.team: $24 }, times: 3, expect: admitted, last: { refused_by: spend.team } }
  - name: a call that would hide its usage is refused
    steps:
      - { request: { url: /v1/batches }, expect: { status: 403 } }
      - { request: { url: /v1/responses, body: { model: large, background: true } }, expect: { status: 403 } }
      - request: { headers: { authorization: "AWS4-HMAC-SHA256 Credential=k/x, SignedHeaders=accept-encoding" } }
        expect: { status: 403 }
