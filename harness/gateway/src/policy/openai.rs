//! OpenAI's chat completions and responses.

use super::Part::{Beta, Content, ContentKey, Field, Path, Tool};
use super::Verdict::{Forward, Label, Remove};
use super::{OUTSIDE, PRICE, Rule, STATE};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    (Field, Forward, "
        messages input instructions prediction tools tool_choice parallel_tool_calls
        max_tool_calls functions function_call stream stream_options n max_tokens
        max_completion_tokens max_output_tokens temperature top_p seed stop logit_bias logprobs
        top_logprobs frequency_penalty presence_penalty reasoning reasoning_effort
        response_format text verbosity personality modalities image include truncation
        context_management prompt_cache_options prompt_cache_retention"),
    // The last three are OpenRouter's.
    (Field, Forward, "
        reasoning.effort reasoning.summary reasoning.generate_summary reasoning.context
        reasoning.mode reasoning.enabled reasoning.exclude reasoning.max_tokens"),
    (Field, STATE, "reasoning.experimental"),
    // The provider may store a reply, but no request that is forwarded can read it back.
    (Field, Forward, "store"),
    (Field, Label, "prompt_cache_key metadata user safety_identifier client_metadata"),
    (Field, Remove, "model service_tier access_programs storage_routing betas"),
    (Field, OUTSIDE, "web_search_options"),
    (Field, STATE, "previous_response_id conversation prompt background background_options"),
    (Field, PRICE, "audio moderation multi_agent"),

    // The agent runs these itself. `tool_search` looks only among the tools in the request.
    (Tool, Forward, "
        function custom namespace tool_search local_shell shell local apply_patch computer
        computer_use_preview video_read clock"),
    (Tool, OUTSIDE, "
        web_search web_search_preview mcp code_interpreter container_auto
        programmatic_tool_calling"),
    (Tool, STATE, "file_search container_reference"),
    (Tool, PRICE, "image_generation"),

    (Content, Forward, "
        additional_tools agent_message apply_patch_call apply_patch_call_output clock_call
        clock_call_output code_interpreter_call compaction compaction_trigger computer_call
        computer_call_output computer_screenshot configuration_update current_time_reminder
        custom_tool_call custom_tool_call_output encrypted_content file file_search_call
        function_call function_call_output image_generation_call image_url input_audio
        input_file input_image input_text input_video_reference local_shell_call
        local_shell_call_output mcp_approval_request mcp_approval_response mcp_call
        mcp_list_tools message multi_agent_call multi_agent_call_output output_text program
        program_output reasoning reasoning_deadline reasoning_text refusal shell_call
        shell_call_output text tool_search_call tool_search_output video_metadata_call
        video_metadata_call_output video_read_call video_read_call_output web_search_call"),
    (Content, STATE, "item_reference"),

    // These name other things in the request, or things on the agent's side.
    (ContentKey, Forward, "id call_id tool_call_id caller_id approval_request_id video_id"),
    // These are records of what has happened, and only text to the provider.
    (ContentKey, Forward, "
        arguments exec.env output_text.annotations web_search_call.action
        web_search_call.results"),
    // A `data:` URL is forwarded.
    (ContentKey, OUTSIDE, "url image_url audio_url file_url thumbnail_url source_website_url"),
    (ContentKey, STATE, "file_id file_ids container_id"),

    (Beta, PRICE, "responses_multi_agent=v1"),

    (Path, OUTSIDE, "agents containers webhook_endpoints webhook_event_types"),
    // `chat`, `responses` and `models` stand for the paths below them that concern stored objects.
    (Path, STATE, "
        chat responses models assistants batches chatkit conversations evals files fine_tuning
        organization projects safety skills threads uploads vaults vector_stores"),
    (Path, PRICE, "
        audio completions content_provenance_checks decisions embeddings images live moderations
        realtime videos"),
];
