//! Where LLM APIs put what counts: OpenAI's chat, completions and Responses, with vLLM and llama.cpp;
//! Anthropic's Messages; Ollama; and Gemini.
//!
//! No path of one means something else in another, so all are looked for at once and no dialect has
//! to be told. Paths are separated by spaces. Lists on the way are looked into.

/// What a field of a request says about its cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    OutputCap,
    /// How many answers there will be, each up to the cap.
    Choices,
    /// An image or a file, which has far fewer tokens than its size suggests.
    Media,
}

pub const HINTS: [(Hint, &str); 3] = [
    (
        Hint::OutputCap,
        "max_tokens max_completion_tokens max_output_tokens options.num_predict \
         generationConfig.maxOutputTokens generation_config.max_output_tokens",
    ),
    (Hint::Choices, "n generationConfig.candidateCount generation_config.candidate_count"),
    (
        Hint::Media,
        "messages.content.image_url.url messages.content.input_audio.data \
         messages.content.file.file_data input.content.image_url input.content.file_data \
         messages.content.source.data messages.content.content.source.data \
         images messages.images contents.parts.inlineData.data contents.parts.inline_data.data",
    ),
];

/// A number of tokens that a response reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// All of the input.
    Prompt,
    /// The input, but for the next two where a server reports those.
    Input,
    CacheWrite,
    CacheRead,
    Output,
    /// Further output.
    Thoughts,
    Total,
}

/// What a field of a response says about its cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report {
    Count(Count),
    /// Something that the model wrote.
    Text,
    /// The same, but vLLM can send it under two names at once.
    Reasoning,
    /// If true, the model goes on after this response.
    Background,
    /// The call has failed, though the status may have said otherwise before.
    Error,
}

pub const REPORTS: [(Report, &str); 11] = [
    (
        Report::Count(Count::Prompt),
        "usage.prompt_tokens prompt_eval_count tokens_evaluated usageMetadata.promptTokenCount",
    ),
    (
        Report::Count(Count::Input),
        "usage.input_tokens response.usage.input_tokens message.usage.input_tokens",
    ),
    (
        Report::Count(Count::CacheWrite),
        "usage.cache_creation_input_tokens message.usage.cache_creation_input_tokens",
    ),
    (
        Report::Count(Count::CacheRead),
        "usage.cache_read_input_tokens message.usage.cache_read_input_tokens",
    ),
    (
        Report::Count(Count::Output),
        "usage.completion_tokens usage.output_tokens response.usage.output_tokens \
         message.usage.output_tokens eval_count tokens_predicted usageMetadata.candidatesTokenCount",
    ),
    (Report::Count(Count::Thoughts), "usageMetadata.thoughtsTokenCount"),
    (
        Report::Count(Count::Total),
        "usage.total_tokens response.usage.total_tokens usageMetadata.totalTokenCount",
    ),
    (
        Report::Text,
        "choices.text choices.delta.content choices.delta.refusal \
         choices.delta.tool_calls.function.arguments choices.delta.function_call.arguments \
         choices.message.content choices.message.refusal \
         choices.message.tool_calls.function.arguments choices.message.function_call.arguments \
         content \
         delta output.content.text output.arguments \
         delta.text delta.thinking delta.partial_json content.text content.thinking \
         response thinking message.content message.thinking \
         candidates.content.parts.text",
    ),
    (
        Report::Reasoning,
        "choices.delta.reasoning choices.delta.reasoning_content \
         choices.message.reasoning choices.message.reasoning_content",
    ),
    (Report::Background, "background response.background"),
    (Report::Error, "error response.error"),
];
