"""gRPC's own server and client, for grpc.rs. A message is plain text.

serve PORT: the message names the status to end with, and `late` makes headers go first.
call PORT RETRIES MESSAGE...: prints a JSON line for each call.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

RETRY_POLICY = {
    "maxAttempts": 3,
    "initialBackoff": "0.05s",
    "maxBackoff": "0.05s",
    "backoffMultiplier": 1,
    "retryableStatusCodes": ["RESOURCE_EXHAUSTED"],
}


def log_in(message, context):
    status, _, timing = message.decode().partition(" ")
    if timing == "late":
        context.send_initial_metadata([("stage", "begun")])
    context.set_code(grpc.StatusCode[status])
    return b"welcome"


def serve(port):
    methods = {"LogIn": grpc.unary_unary_rpc_method_handler(log_in)}
    handler = grpc.method_handlers_generic_handler("shop.Accounts", methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


def call(port, retries, *messages):
    options = [("grpc.enable_http_proxy", 0)]
    if retries == "retry":
        config = {"methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}]}
        options.append(("grpc.service_config", json.dumps(config)))
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
    method = channel.unary_unary("/shop.Accounts/LogIn")
    for message in messages:
        result = method.future(message.encode(), timeout=50)
        print(json.dumps({"code": result.code().name, "details": result.details()}))


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
