# slidegate test envoy/policies/llm.yaml envoy/policies/tests/llm.yaml
request:
  url: /v1/chat/completions
  attributes: { org: acme } # in place of the value in Redis
  body: { model: gpt-large, max_tokens: 64000, messages: [{ role: user, content: Hello }] }
cases:
  - name: a key that is nobody's gets 401, whatever it asks for
    request: { attributes: { org: [] } }
    steps:
      - { expect: { refused_by: llm.requests, status: 401 } }
      - { request: { url: /v1/completions }, expect: { status: 401 } }
      - { request: { url: /api/chat }, expect: { status: 401 } }
      - { request: { url: /v1/batches }, expect: { status: 401 } }
      - { request: { url: /v1/messages/count_tokens }, expect: { status: 401 } }
  - name: a good key without a model gets 400
    steps:
      - { request: { body: { messages: [] } }, expect: { refused_by: llm.requests, status: 400 } }
  - name: eight streams may be open at once, however large their max_tokens
    response: { duration: 5m }
    steps:
      - { times: 9, expect: admitted, last: { refused_by: llm.streams } }
      - { wait: 5m, expect: admitted }
  - name: a long answer is repaid in full, and counting tokens stays free meanwhile
    response: { body: { usage: { prompt_tokens: 10, completion_tokens: 90000 } } }
    steps:
      - { times: 2, expect: admitted, last: { refused_by: llm.output } }
      - { times: 100, request: { url: /v1/messages/count_tokens }, expect: admitted }
      - { wait: 2m, expect: { refused_by: llm.output } }
      - { wait: 3s, expect: admitted }
  - name: input that the provider had cached is not counted
    response: { body: { usage: { input_tokens: 100000, cache_read_input_tokens: 900000, output_tokens: 1 } } }
    steps:
      - { times: 3, expect: admitted, last: { refused_by: llm.input } }
  - name: an embedding reserves no output, even if it reports no usage
    request: { url: "/v1beta/models/small:batchEmbedContents", body: {} }
    response: { body: { embeddings: [] } }
    steps:
      - { times: 61, expect: admitted, last: { refused_by: llm.requests } }
  - name: a model has one counter, whether the path or the body names it
    steps:
      - { times: 20, request: { body: { model: gemini-pro } }, expect: admitted }
      - { times: 20, request: { url: "/v1beta/models/gemini-pro:generateContent", body: {} }, expect: admitted }
      - times: 21
        request: { url: "/v1beta/models/gemini-pro:streamGenerateContent", body: {} }
        expect: admitted
        last: { refused_by: llm.requests }
  - name: what cannot be metered is refused
    steps:
      - { request: { url: /v1/batches }, expect: { refused_by: closed.org, status: 403 } }
      - { request: { url: /v1/batches/x%2F..%2F..%2Fcompletions }, expect: { status: 403 } }
      - request: { url: /v1/responses, method: GET, headers: { upgrade: websocket } }
        expect: { refused_by: closed.org, status: 403 }
      - request: { url: /v1/responses, body: { model: gpt-large, background: true } }
        expect: { refused_by: background.org, status: 403 }
      - { request: { url: /v1/responses, body: { model: gpt-large, background: false } }, expect: admitted }
