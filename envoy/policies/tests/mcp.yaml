# slidegate test envoy/policies/mcp.yaml envoy/policies/tests/mcp.yaml
request:
  url: /mcp
  headers: { x-user-id: alice }
  body: { jsonrpc: "2.0", id: 1, method: tools/call, params: { name: send_email } }
cases:
  - name: a costly tool has a limit of its own, which leaves the others
    steps:
      - { times: 6, expect: admitted, last: { refused_by: tools.each, status: 429 } }
      - times: 116
        request: { body: { method: tools/call, params: { name: get_time } } }
        expect: admitted
        last: { refused_by: tools.all }
  - name: only tool calls are counted
    steps:
      - { times: 200, request: { body: { method: tools/list } }, expect: admitted }
  - name: a batch cannot hide its calls
    steps:
      - request: { body: [{ method: tools/call, params: { name: send_email } }] }
        expect: { status: 400 }
