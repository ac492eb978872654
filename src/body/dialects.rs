//! Where LLM APIs put what counts. A new API is a few more rows.
//!
//! No path of one means something else in another, so all are looked for at once and no dialect has
//! to be told. Paths are separated by spaces, and lists on the way are looked into. In a count's path,
//! `list[].n` adds up `n` over a list's items, and `list[kind=audio].n` over those of that `kind`.

use Count::*;

/// What a field of a request says about its cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    OutputCap,
    /// How many answers there will be to each prompt, each up to the cap.
    Choices,
    /// One prompt, or a list of them. Each is a text, or a list of token ids.
    Prompts,
    /// An image or a file, which has far fewer tokens than its size suggests.
    Media,
}

pub const HINTS: [(Hint, &str); 4] = [
    (
        Hint::OutputCap,
        "max_tokens max_completion_tokens max_output_tokens n_predict options.num_predict \
         generationConfig.maxOutputTokens generationConfig.max_output_tokens \
         generation_config.maxOutputTokens generation_config.max_output_tokens \
         inferenceConfig.maxTokens inferenceConfig.max_new_tokens max_gen_len max_tokens_to_sample \
         textGenerationConfig.maxTokenCount",
    ),
    (
        Hint::Choices,
        "n best_of num_generations generationConfig.candidateCount generationConfig.candidate_count \
         generation_config.candidateCount generation_config.candidate_count",
    ),
    (Hint::Prompts, "prompt"),
    (
        Hint::Media,
        "messages.content.image_url.url messages.content.video_url.url \
         messages.content.audio_url.url messages.content.input_audio.data \
         messages.content.file.file_data input.content.image_url input.content.file_data \
         input.output.image_url input.output.file_data input.result input.data input.content.data \
         inputs.content.image_url.url images messages.images \
         messages.content.source.data messages.content.content.source.data \
         contents.parts.inlineData.data contents.parts.inline_data.data \
         contents.parts.functionResponse.parts.inlineData.data \
         contents.parts.functionResponse.parts.inline_data.data \
         contents.parts.function_response.parts.inline_data.data \
         messages.content.image.source.bytes messages.content.document.source.bytes \
         messages.content.audio.source.bytes messages.content.video.source.bytes \
         messages.content.toolResult.content.image.source.bytes \
         messages.content.toolResult.content.document.source.bytes \
         messages.content.toolResult.content.video.source.bytes",
    ),
];

/// A number that a response reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// The input. What is read from the cache or written to it is a part of it, unless it is `Extra`.
    Prompt,
    /// Further input, from tools that the server ran.
    ToolPrompt,
    CacheRead,
    CacheWrite,
    /// The input, to which the next two add.
    Input,
    ExtraCacheRead,
    ExtraCacheWrite,
    /// The input that Cohere charges for, as text and as images. The cache is no part of it.
    BilledText,
    BilledImages,
    Output,
    /// Further output.
    Thoughts,
    Total,
    /// This and those below are parts of the counts above, and have prices of their own.
    LongCacheWrite,
    InputAudio,
    InputImage,
    InputVideo,
    CachedAudio,
    CachedImage,
    CachedVideo,
    OutputAudio,
    OutputImage,
    OutputVideo,
    /// Calls of a search tool, which are no tokens.
    Searches,
}

impl Count {
    pub const KINDS: usize = Searches as usize + 1;
}

/// How one API reports its usage.
pub struct Dialect {
    /// The objects that hold the counts. An empty path is the document itself.
    pub places: &'static str,
    pub counts: &'static [(Count, &'static str)],
}

pub const DIALECTS: [Dialect; 10] = [
    // OpenAI's chat, completions and embeddings, and the many servers that copy them.
    Dialect {
        places: "usage x_groq.usage choices.usage",
        counts: &[
            (Prompt, "prompt_tokens"),
            (Output, "completion_tokens"),
            (Total, "total_tokens"),
            (
                CacheRead,
                "prompt_tokens_details.cached_tokens cached_tokens num_cached_tokens \
                 prompt_cache_hit_tokens",
            ),
            (CacheWrite, "prompt_tokens_details.cache_write_tokens"),
            (InputAudio, "prompt_tokens_details.audio_tokens"),
            (InputImage, "prompt_tokens_details.image_tokens"),
            (InputVideo, "prompt_tokens_details.video_tokens"),
            (OutputAudio, "completion_tokens_details.audio_tokens"),
            (OutputImage, "completion_tokens_details.image_tokens"),
            (Searches, "num_search_queries"),
        ],
    },
    // OpenAI's Responses, images and audio.
    Dialect {
        places: "usage response.usage",
        counts: &[
            (Input, "input_tokens"),
            (Output, "output_tokens"),
            (Total, "total_tokens"),
            (CacheRead, "input_tokens_details.cached_tokens input_token_details.cached_tokens"),
            (CacheWrite, "input_tokens_details.cache_write_tokens"),
            (InputAudio, "input_tokens_details.audio_tokens input_token_details.audio_tokens"),
            (InputImage, "input_tokens_details.image_tokens"),
            (OutputAudio, "output_token_details.audio_tokens"),
            (OutputImage, "output_tokens_details.image_tokens"),
        ],
    },
    Dialect {
        places: "tool_usage response.tool_usage",
        counts: &[(Searches, "web_search.num_requests")],
    },
    // Anthropic. The top level leaves out some of the `iterations`, such as a compaction.
    Dialect {
        places: "usage message.usage",
        counts: &[
            (Input, "input_tokens iterations[].input_tokens"),
            (Output, "output_tokens iterations[].output_tokens"),
            (ExtraCacheRead, "cache_read_input_tokens iterations[].cache_read_input_tokens"),
            (
                ExtraCacheWrite,
                "cache_creation_input_tokens iterations[].cache_creation_input_tokens",
            ),
            (
                LongCacheWrite,
                "cache_creation.ephemeral_1h_input_tokens \
                 iterations[].cache_creation.ephemeral_1h_input_tokens",
            ),
            (Searches, "server_tool_use.web_search_requests"),
        ],
    },
    // Gemini's generateContent and embeddings.
    Dialect {
        places: "usageMetadata",
        counts: &[
            (Prompt, "promptTokenCount"),
            (ToolPrompt, "toolUsePromptTokenCount"),
            (Output, "candidatesTokenCount responseTokenCount"),
            (Thoughts, "thoughtsTokenCount"),
            (Total, "totalTokenCount"),
            (CacheRead, "cachedContentTokenCount"),
            (
                InputAudio,
                "promptTokensDetails[modality=audio].tokenCount \
                 promptTokenDetails[modality=audio].tokenCount \
                 toolUsePromptTokensDetails[modality=audio].tokenCount",
            ),
            (
                InputImage,
                "promptTokensDetails[modality=image].tokenCount \
                 promptTokensDetails[modality=document].tokenCount \
                 promptTokenDetails[modality=image].tokenCount \
                 promptTokenDetails[modality=document].tokenCount \
                 toolUsePromptTokensDetails[modality=image].tokenCount \
                 toolUsePromptTokensDetails[modality=document].tokenCount",
            ),
            (
                InputVideo,
                "promptTokensDetails[modality=video].tokenCount \
                 promptTokenDetails[modality=video].tokenCount \
                 toolUsePromptTokensDetails[modality=video].tokenCount",
            ),
            (CachedAudio, "cacheTokensDetails[modality=audio].tokenCount"),
            (
                CachedImage,
                "cacheTokensDetails[modality=image].tokenCount \
                 cacheTokensDetails[modality=document].tokenCount",
            ),
            (CachedVideo, "cacheTokensDetails[modality=video].tokenCount"),
            (OutputVideo, "candidatesTokensDetails[modality=video].tokenCount"),
            (OutputAudio, "candidatesTokensDetails[modality=audio].tokenCount"),
            (OutputImage, "candidatesTokensDetails[modality=image].tokenCount"),
        ],
    },
    // Gemini's Interactions.
    Dialect {
        places: "usage interaction.usage metadata.total_usage",
        counts: &[
            (Prompt, "total_input_tokens"),
            (ToolPrompt, "total_tool_use_tokens"),
            (Output, "total_output_tokens"),
            (Thoughts, "total_thought_tokens"),
            (Total, "total_tokens"),
            (CacheRead, "total_cached_tokens"),
            (InputAudio, "input_tokens_by_modality[modality=audio].tokens"),
            (
                InputImage,
                "input_tokens_by_modality[modality=image].tokens \
                 input_tokens_by_modality[modality=document].tokens",
            ),
            (InputVideo, "input_tokens_by_modality[modality=video].tokens"),
            (CachedAudio, "cached_tokens_by_modality[modality=audio].tokens"),
            (
                CachedImage,
                "cached_tokens_by_modality[modality=image].tokens \
                 cached_tokens_by_modality[modality=document].tokens",
            ),
            (CachedVideo, "cached_tokens_by_modality[modality=video].tokens"),
            (OutputVideo, "output_tokens_by_modality[modality=video].tokens"),
            (OutputAudio, "output_tokens_by_modality[modality=audio].tokens"),
            (OutputImage, "output_tokens_by_modality[modality=image].tokens"),
            (Searches, "grounding_tool_count[type=google_search].count"),
        ],
    },
    // Bedrock's Converse, and InvokeModel for Nova and in the last event of any stream.
    Dialect {
        places: "usage metadata.usage amazon-bedrock-invocationMetrics",
        counts: &[
            (Input, "inputTokens inputTokenCount"),
            (Output, "outputTokens outputTokenCount"),
            (Total, "totalTokens"),
            (ExtraCacheRead, "cacheReadInputTokens cacheReadInputTokenCount"),
            (ExtraCacheWrite, "cacheWriteInputTokens cacheWriteInputTokenCount"),
            (LongCacheWrite, "cacheDetails[ttl=1h].inputTokens"),
        ],
    },
    // Cohere, which reports more `tokens` than it charges for.
    Dialect {
        places: "usage.billed_units delta.usage.billed_units meta.billed_units \
                 response.meta.billed_units",
        counts: &[
            (BilledText, "input_tokens text_tokens"),
            (BilledImages, "image_tokens"),
            (InputImage, "image_tokens"),
            (Output, "output_tokens"),
            (Searches, "search_units"),
        ],
    },
    // Ollama.
    Dialect { places: "", counts: &[(Prompt, "prompt_eval_count"), (Output, "eval_count")] },
    // llama.cpp.
    Dialect { places: "", counts: &[(Prompt, "tokens_evaluated"), (Output, "tokens_predicted")] },
];

/// The body of Bedrock's InvokeModel is each model's own, but these headers are the same for all.
pub const HEADERS: [(Count, &str); 4] = [
    (Input, "x-amzn-bedrock-input-token-count"),
    (Output, "x-amzn-bedrock-output-token-count"),
    (ExtraCacheRead, "x-amzn-bedrock-cache-read-input-token-count"),
    (ExtraCacheWrite, "x-amzn-bedrock-cache-write-input-token-count"),
];

/// What a field of a response says about its cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Report {
    /// One of a [`Dialect`]'s places.
    Place,
    Count(Count),
    /// An item of a list whose counts add up.
    Item,
    /// What that item is of.
    Label,
    /// A count in that item, which is added if the item has this label, or if this is empty.
    Summand(Count, &'static str),
    /// Something that the model wrote.
    Text,
    /// The same, but vLLM can send it under two names at once.
    Reasoning,
    /// Shows that the response is in a known dialect, even if it has no counts.
    Signature,
    /// If true, the model goes on after this response.
    Background,
    /// If it has any text, the call has failed, though the status may have said otherwise before.
    Error,
    /// The same, if it says `error`.
    EventType,
    /// In Bedrock's event stream, the model's own event in base64.
    Encoded,
    /// The name of the model that has answered.
    Model,
}

/// Looked for only where calls are priced.
pub const MODELS: &str = "model message.model response.model interaction.model modelVersion";

pub const REPORTS: [(Report, &str); 7] = [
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
         candidates.content.parts.text delta.arguments \
         delta.toolUse.input delta.reasoningContent.text output.message.content.text \
         contentBlockDelta.delta.text generation \
         delta.message.content.text delta.message.content.thinking delta.message.tool_plan \
         delta.message.tool_calls.function.arguments",
    ),
    (
        Report::Reasoning,
        "choices.delta.reasoning choices.delta.reasoning_content \
         choices.message.reasoning choices.message.reasoning_content",
    ),
    (Report::Signature, "choices candidates response.status interaction.status output.role"),
    (Report::Background, "background response.background"),
    (Report::Error, "error error.message error.type response.error.message x_groq.error"),
    (Report::EventType, "type event_type"),
    (Report::Encoded, "bytes"),
];
