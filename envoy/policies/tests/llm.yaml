# slidegate test envoy/policies/llm.yaml envoy/policies/tests/llm.yaml
request:
  url: /v1/chat/completions
  attributes: { org: acme } # in place of the value in Redis
  body: { model: gpt-large, max_tokens: 20000, messages: [{ role: user, content: Hello }] }
cases:
  - name: a key that is nobody's gets 401
    steps:
      - { request: { attributes: { org: [] } }, expect: { refused_by: llm.requests, status: 401 } }
  - name: tokens are reserved while a response streams, and the unused ones come back
    response: { duration: 10s, body: { usage: { prompt_tokens: 10, completion_tokens: 90, total_tokens: 100 } } }
    steps:
      - { times: 2, expect: admitted, last: { refused_by: llm.tokens } }
      - { wait: 10s, expect: admitted }
  - name: eight streams may be open at once
    request: { body: { model: gpt-large, max_tokens: 10 } }
    response: { duration: 5m }
    steps:
      - { times: 9, expect: admitted, last: { refused_by: llm.streams } }
      - { wait: 5m, expect: admitted }
