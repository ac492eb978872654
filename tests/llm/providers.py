"""Plays every provider on the port in its argument, for sdks.py.

Each call has read 700 fresh tokens and 300 from the cache, and written 50. For a model
whose name starts with "wordy", it has written a million.
"""

import base64
import json
import struct
import sys
from binascii import crc32
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JSON = "application/json"


def whole(document):
    return JSON, json.dumps(document).encode()


def events(documents):
    def event(document):
        name = document.get("type") or document.get("event_type")
        head = f"event: {name}\n" if name else ""
        return f"{head}data: {json.dumps(document)}\n\n"

    return "text/event-stream", "".join(map(event, documents)).encode()


def frames(payloads):
    def frame(kind, payload):
        pairs = {":event-type": kind, ":content-type": JSON, ":message-type": "event"}
        headers = b"".join(
            bytes([len(name), *name.encode(), 7, 0, len(value), *value.encode()])
            for name, value in pairs.items()
        )
        rest = headers + json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(rest), len(headers))
        start = prelude + struct.pack(">I", crc32(prelude)) + rest
        return start + struct.pack(">I", crc32(start))

    return "application/vnd.amazon.eventstream", b"".join(frame(*it) for it in payloads)


def chat(output, is_streamed):
    usage = {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 300},
        "completion_tokens": output,
    }
    text = {"role": "assistant", "content": "Hi"}
    if is_streamed:
        return events([{"choices": [{"delta": text}]}, {"choices": [], "usage": usage}])
    return whole({"choices": [{"message": text}], "usage": usage})


def responses(output, is_streamed):
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 300},
        "output_tokens": output,
    }
    response = {"output": [], "usage": usage}
    delta = {"type": "response.output_text.delta", "delta": "Hi"}
    end = {"type": "response.completed", "response": response}
    return events([delta, end]) if is_streamed else whole(response)


def message(output):
    usage = {
        "input_tokens": 700,
        "cache_read_input_tokens": 300,
        "output_tokens": output,
    }
    return {"type": "message", "role": "assistant", "content": [], "usage": usage}


def message_events(output):
    usage = {"input_tokens": 0, "output_tokens": output}
    return [
        {"type": "message_start", "message": message(1)},
        {"type": "message_delta", "delta": {}, "usage": usage},
        {"type": "message_stop"},
    ]


def messages(output, is_streamed):
    return events(message_events(output)) if is_streamed else whole(message(output))


def generate(output, is_streamed):
    usage = {
        "promptTokenCount": 900,
        "toolUsePromptTokenCount": 100,
        "cachedContentTokenCount": 300,
        "candidatesTokenCount": output - 20,
        "thoughtsTokenCount": 20,
    }
    text = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]}
    last = {**text, "usageMetadata": usage}
    return events([text, last]) if is_streamed else whole(last)


def interactions(output, is_streamed):
    usage = {
        "total_input_tokens": 1000,
        "total_cached_tokens": 300,
        "total_output_tokens": output - 20,
        "total_thought_tokens": 20,
    }
    interaction = {"id": "1", "status": "completed", "usage": usage}
    end = {"event_type": "interaction.completed", "interaction": interaction}
    return events([end]) if is_streamed else whole(interaction)


def converse(output, is_streamed):
    usage = {"inputTokens": 700, "cacheReadInputTokens": 300, "outputTokens": output}
    delta = {"contentBlockIndex": 0, "delta": {"text": "Hi"}}
    if is_streamed:
        return frames([("contentBlockDelta", delta), ("metadata", {"usage": usage})])
    return whole({"output": {"message": {"content": [{"text": "Hi"}]}}, "usage": usage})


def invoke(output, is_streamed):
    texts = (base64.b64encode(json.dumps(it).encode()) for it in message_events(output))
    chunks = [("chunk", {"bytes": text.decode()}) for text in texts]
    return frames(chunks) if is_streamed else whole(message(output))


APIS = [chat, responses, messages, generate, interactions, converse, invoke]


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.lower()
        api = next(it for it in APIS if it.__name__ in path)
        output = 1_000_000 if "wordy" in path + request.get("model", "") else 50
        kind, body = api(output, request.get("stream") or "stream" in path)
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Provider).serve_forever()
