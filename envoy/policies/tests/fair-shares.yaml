# slidegate test envoy/policies/fair-shares.yaml envoy/policies/tests/fair-shares.yaml
request:
  url: /v1/chat/completions
  body: { model: large, messages: [{ role: user, content: Hello }], max_tokens: 900 }
  attributes: { team: batch }
response: { body: { usage: { prompt_tokens: 100, completion_tokens: 900, total_tokens: 1000 } } }
cases:
  - name: a team that is alone gets all of the limit
    steps:
      - { times: 101, expect: admitted, last: { refused_by: provider.tokens } }
  - name: a team that was refused has its half a period later
    steps:
      - { times: 100, expect: admitted }
      - { request: &search { attributes: { team: search } }, expect: refused }
      - { wait: 1m, times: 51, expect: admitted, last: { status: 429, headers: { x-ratelimit-limit: 50000 } } }
      - { request: *search, times: 50, expect: admitted, last: { used: { provider.tokens: 50000 } } }
  - name: the priority plan gets three times as much
    steps:
      - { times: 100, expect: admitted }
      - { request: &priority { attributes: { team: search, plan: priority } }, expect: refused }
      - { wait: 1m, times: 26, expect: admitted, last: refused }
      - { request: *priority, times: 75, expect: admitted }
  - name: what a quiet team uses is kept for it
    steps:
      - { request: *search, times: 10, expect: admitted }
      - { times: 80, expect: admitted }
      - { times: 20, last: refused }
      - { request: *search, expect: admitted }
  - name: a key without a team is not let in
    steps:
      - { request: { attributes: { team: [] } }, expect: { status: 401 } }
