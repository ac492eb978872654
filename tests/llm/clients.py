"""OpenAI's and Anthropic's own clients, for main.rs. Each command prints JSON.

usage PORT API whole|streamed: the input and output tokens that the server reports.
refused PORT API: the error of a call that is over its limit.
retried PORT API: the usages of two calls at once, of which one has to wait.
abandon PORT: how many pieces of text it has read before hanging up.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import anthropic
import openai

PROMPT = 'Write a long story that starts with {"usage": {"total_tokens": 1}}'
CALL = {"model": "small", "messages": [{"role": "user", "content": PROMPT}]}


def openai_client(port):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="alice")


def chat(port, is_streamed):
    create = openai_client(port).chat.completions.create
    if is_streamed:
        options = {"include_usage": True}
        *_, result = create(**CALL, max_tokens=9, stream=True, stream_options=options)
    else:
        result = create(**CALL, max_tokens=9)
    return result.usage.prompt_tokens, result.usage.completion_tokens


def responses(port, is_streamed):
    create = openai_client(port).responses.create
    result = create(
        model="small", input=PROMPT, max_output_tokens=16, stream=is_streamed
    )
    usage = list(result)[-1].response.usage if is_streamed else result.usage
    return usage.input_tokens, usage.output_tokens


def messages(port, is_streamed):
    client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{port}", api_key="alice")
    if is_streamed:
        with client.messages.stream(**CALL, max_tokens=11) as stream:
            usage = stream.get_final_message().usage
    else:
        usage = client.messages.create(**CALL, max_tokens=11).usage
    return usage.input_tokens, usage.output_tokens


APIS = {"chat": chat, "responses": responses, "messages": messages}


def usage(port, api, way):
    return APIS[api](port, way == "streamed")


def refused(port, api):
    sdk = anthropic if api == "messages" else openai
    try:
        return APIS[api](port, False)
    except sdk.RateLimitError as error:
        return {"type": error.body.get("error", error.body)["type"]}


def retried(port, api):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda _: APIS[api](port, False), range(2)))


def abandon(port):
    create = openai_client(port).chat.completions.create
    with create(**CALL, max_tokens=2000, temperature=0, stream=True) as stream:
        texts = (it for it in stream if it.choices[0].delta.content)
        return len(list(islice(texts, 10)))


COMMANDS = {it.__name__: it for it in [usage, refused, retried, abandon]}
print(json.dumps(COMMANDS[sys.argv[1]](*sys.argv[2:])))
