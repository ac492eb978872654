# yaml-language-server: $schema=../policy.schema.json
# An MCP server over Streamable HTTP: tool calls for each user, and fewer of the costly tools.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  user: { header: x-user-id } # set by your authentication
  call: { body: method }
  tool: { body: [params, name] }
policies:
  - id: tools
    match: { path: /mcp, method: POST, call: tools/call }
    response:
      content_type: application/json
      body: >-
        {"jsonrpc":"2.0","id":null,"error":{"code":429,"message":"Rate limit exceeded. Try again in ${retry_after} s.",
        "data":{"rule":"${rule}","retryAfter":${retry_after}}}}
    rules:
      - { id: all, segment: [user], limit: 120, period: 1m }
      - id: each
        segment: [user, tool]
        limit: { by: tool, cases: { send_email: 5, "search_*": 30 }, default: unlimited }
        period: 1m
