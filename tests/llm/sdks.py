"""The vendors' own SDKs, with the key `sk-1`, for sdks.rs. Each command prints JSON.

call PORT: calls each API whole and streamed, and gives the output that each model reported.
refused PORT: calls each with a model whose limit is spent, and gives the errors.
"""

import json
import sys
from functools import partial

import anthropic
import boto3
import botocore.config
import openai
from google import genai
from google.genai._interactions_errors import RateLimitError

URL, KEY = f"http://127.0.0.1:{sys.argv[2]}", "sk-1"
MESSAGES = [{"role": "user", "content": "Hello"}]

OPENAI = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
AZURE = openai.AzureOpenAI(azure_endpoint=URL, api_key=KEY, api_version="2024-10-21")
ANTHROPIC = anthropic.Anthropic(base_url=URL, api_key=KEY)
# These two would otherwise retry, Google's Interactions after the whole of Retry-After.
GOOGLE = genai.Client(
    api_key=KEY, http_options={"base_url": URL, "retry_options": {"attempts": 1}}
)
BEDROCK = boto3.client(
    "bedrock-runtime",
    endpoint_url=URL,
    region_name="us-east-1",
    aws_access_key_id=KEY,
    aws_secret_access_key="unchecked",
    config=botocore.config.Config(retries={"total_max_attempts": 1}),
)


def last(result, is_streamed):
    return list(result)[-1] if is_streamed else result


def chat(client, model, is_streamed):
    create = client.chat.completions.create
    result = create(model=model, messages=MESSAGES, stream=is_streamed)
    return last(result, is_streamed).usage.completion_tokens


def responses(model, is_streamed):
    result = OPENAI.responses.create(model=model, input="Hello", stream=is_streamed)
    result = last(result, is_streamed)
    return (result.response if is_streamed else result).usage.output_tokens


def messages(model, is_streamed):
    result = ANTHROPIC.messages.create(
        model=model, messages=MESSAGES, max_tokens=99, stream=is_streamed
    )
    return (list(result)[-2] if is_streamed else result).usage.output_tokens


def generate(model, is_streamed):
    models = GOOGLE.models
    create = models.generate_content_stream if is_streamed else models.generate_content
    usage = last(create(model=model, contents="Hello"), is_streamed).usage_metadata
    return usage.candidates_token_count + usage.thoughts_token_count


def interactions(model, is_streamed):
    result = GOOGLE.interactions.create(model=model, input="Hello", stream=is_streamed)
    result = last(result, is_streamed)
    usage = (result.interaction if is_streamed else result).usage
    return usage.total_output_tokens + usage.total_thought_tokens


def converse(model, is_streamed):
    create = BEDROCK.converse_stream if is_streamed else BEDROCK.converse
    result = create(
        modelId=model, messages=[{"role": "user", "content": [{"text": "Hello"}]}]
    )
    if is_streamed:
        result = list(result["stream"])[-1]["metadata"]
    return result["usage"]["outputTokens"]


def invoke(model, is_streamed):
    call = {"modelId": model, "body": json.dumps({"messages": MESSAGES})}
    if is_streamed:
        events = BEDROCK.invoke_model_with_response_stream(**call)["body"]
        text = list(events)[-2]["chunk"]["bytes"]
    else:
        text = BEDROCK.invoke_model(**call)["body"].read()
    return json.loads(text)["usage"]["output_tokens"]


APIS = [
    partial(chat, OPENAI),
    partial(chat, AZURE),
    responses,
    messages,
    generate,
    interactions,
    converse,
    invoke,
]
CALLS = [partial(api, is_streamed=it) for api in APIS for it in [False, True]]


def call():
    return {f"m-{at}": it(f"m-{at}") for at, it in enumerate(CALLS)}


def error_of(call):
    try:
        return call("wordy")
    except (openai.RateLimitError, anthropic.RateLimitError, RateLimitError) as error:
        return type(error).__module__.partition(".")[0] + ".RateLimitError"
    except genai.errors.ClientError as error:
        return error.status
    except BEDROCK.exceptions.ThrottlingException as error:
        return "Throttling: " + error.response["Error"]["Message"].partition(":")[0]


def refused():
    return [error_of(it) for it in CALLS]


print(json.dumps({"call": call, "refused": refused}[sys.argv[1]]()))
