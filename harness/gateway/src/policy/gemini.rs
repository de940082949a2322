//! Google's Gemini API. A field may also be written in snake case.

use super::Part::{Content, ContentKey, Field, Path, Tool};
use super::Verdict::{Forward, Label, Remove};
use super::{OUTSIDE, PRICE, Rule, STATE};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    (Field, Forward, "
        contents systemInstruction tools toolConfig safetySettings cacheControl
        continuationToken store generationConfig"),
    (Field, Forward, "
        generationConfig.temperature generationConfig.topP generationConfig.topK
        generationConfig.seed generationConfig.candidateCount generationConfig.maxOutputTokens
        generationConfig.stopSequences generationConfig.presencePenalty
        generationConfig.frequencyPenalty generationConfig.logprobs
        generationConfig.responseLogprobs generationConfig.responseMimeType
        generationConfig.responseSchema generationConfig.responseJsonSchema
        generationConfig.responseModalities generationConfig.mediaResolution
        generationConfig.thinkingConfig generationConfig.enableEnhancedCivicAnswers"),
    // Google's own settings in a chat completion.
    (Field, Forward, "extra_body extra_body.google extra_body.google.thinking_config"),
    (Field, Label, "labels"),
    (Field, Remove, "serviceTier"),
    (Field, STATE, "cachedContent extra_body.google.cached_content"),
    (Field, PRICE, "
        generationConfig.speechConfig generationConfig.imageConfig
        generationConfig.audioTranscriptionConfig"),

    // A tool has no type, but one of these keys.
    (Tool, Forward, "functionDeclarations computerUse"),
    (Tool, OUTSIDE, "
        googleSearch googleSearchRetrieval googleMaps urlContext codeExecution mcpServers"),
    (Tool, STATE, "fileSearch"),

    (Content, Forward, "
        audioMetadata audioTranscription codeExecutionResult documentMetadata executableCode
        fileData functionCall functionResponse imageMetadata inlineData mediaProcessing
        mediaResolution partMetadata speechMetadata spreadsheetMetadata text thought
        thoughtSignature toolCall toolResponse videoMetadata"),

    (ContentKey, Forward, "id functionCall.args functionResponse.response partMetadata"),
    (ContentKey, OUTSIDE, "fileUri"),

    (Path, OUTSIDE, "agents environments triggers webhooks"),
    (Path, STATE, "
        interactions cachedContents files upload fileSearchStores batches batchPredictionJobs
        operations tunedModels tuningJobs auth_tokens credentials voices :batchGenerateContent"),
    (Path, PRICE, "
        decisions :embedContent :batchEmbedContents :asyncBatchEmbedContent :computeTokens
        :predict :predictLongRunning"),
];
