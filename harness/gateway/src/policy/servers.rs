//! What other servers add to OpenAI's chat completions.

use super::Part::Field;
use super::Verdict::{Forward, Label, Remove};
use super::{OUTSIDE, PRICE, Rule, STATE};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    // Several servers.
    (Field, Forward, "
        top_k min_p typical_p repetition_penalty ignore_eos enable_thinking thinking_budget
        chat_template_kwargs add_generation_prompt continue_final_message"),
    // vLLM.
    (Field, Forward, "
        min_tokens length_penalty stop_token_ids include_stop_str_in_output bad_words
        allowed_token_ids skip_special_tokens spaces_between_special_tokens add_special_tokens
        truncate_prompt_tokens echo prompt_logprobs return_token_ids return_tokens_as_token_ids
        structured_outputs structural_tag guided_json guided_regex guided_choice guided_grammar
        guided_decoding_backend guided_whitespace_pattern thinking_token_budget
        mm_processor_kwargs"),
    (Field, Label, "request_id cache_salt"),
    (Field, Remove, "priority"),
    // The first three make the server run code or connect to another host.
    (Field, OUTSIDE, "chat_template logits_processors kv_transfer_params"),
    (Field, PRICE, "best_of use_beam_search"),
    // llama.cpp.
    (Field, Forward, "
        grammar grammar_lazy grammar_triggers json_schema cache_prompt n_predict n_keep n_probs
        min_keep samplers repeat_penalty repeat_last_n top_n_sigma dynatemp_range
        dynatemp_exponent mirostat mirostat_tau mirostat_eta dry_multiplier dry_base
        dry_allowed_length dry_penalty_last_n dry_sequence_breakers xtc_probability
        xtc_threshold reasoning_format parse_tool_calls timings_per_token return_progress
        post_sampling_probs"),
    (Field, STATE, "id_slot"),
    (Field, PRICE, "lora"),
    // OpenRouter.
    (Field, Forward, "top_a usage include_reasoning transforms"),
    (Field, Label, "session_id trace"),
    (Field, Remove, "provider"),
    (Field, OUTSIDE, "plugins"),
    (Field, STATE, "preset"),
    (Field, PRICE, "models route"),
    // Mistral, z.ai, xAI and DashScope.
    (Field, Forward, "random_seed safe_prompt prompt_mode do_sample tool_stream"),
    (Field, OUTSIDE, "search_parameters enable_search"),
];
