"""gRPC's own server and client, for grpc.rs. A message is plain text.

serve PORT: the message names the status to end with, and `late` makes headers go first.
call PORT RETRIES MESSAGE...: prints a JSON line for each call.
chat PORT MESSAGE...: on one stream, sends each message once the last has its answer.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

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


def shout(messages, _context):
    return (message.upper() for message in messages)


def serve(port):
    methods = {
        "LogIn": grpc.unary_unary_rpc_method_handler(log_in),
        "Chat": grpc.stream_stream_rpc_method_handler(shout),
    }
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


def chat(port, *messages):
    options = [("grpc.enable_http_proxy", 0)]
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
    outbox = Queue()
    method = channel.stream_stream("/shop.Accounts/Chat")
    answers = method(iter(outbox.get, None), timeout=50)
    for message in messages:
        outbox.put(message.encode())
        print(next(answers).decode())
    outbox.put(None)
    assert list(answers) == []


{"serve": serve, "call": call, "chat": chat}[sys.argv[1]](*sys.argv[2:])
