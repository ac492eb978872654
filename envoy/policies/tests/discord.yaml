# slidegate test envoy/policies/discord.yaml envoy/policies/tests/discord.yaml
request: { headers: { authorization: Bot token-1 } }
cases:
  - name: each channel has a bucket of its own
    request: { method: POST, url: /api/v10/channels/1/messages }
    steps:
      - { times: 5, expect: admitted }
      - expect: { refused_by: route.bucket, body_contains: '"retry_after":5,"global":false' }
      - { request: { url: /api/v10/channels/2/messages }, expect: admitted }
  - name: the global rate holds across channels
    request: { url: "/api/v10/channels/${n}/messages" }
    steps:
      - { times: 51, expect: admitted, last: { refused_by: global.bot, headers: { x-ratelimit-scope: global } } }
  - name: too many invalid requests get an address banned for an hour
    steps:
      - { times: 10001, over: 5m, response: { status: 401 }, expect: admitted, last: { refused_by: invalid.ip } }
      - { wait: 59m, expect: { refused_by: invalid.ip } }
      - { wait: 1m, expect: admitted }
