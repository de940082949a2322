//! Anthropic's messages.

use super::Part::{Beta, Content, ContentKey, Field, Path, Tool};
use super::Verdict::{Forward, Label, Remove};
use super::{OUTSIDE, PRICE, Rule, STATE};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    (Field, Forward, "
        messages system tools tool_choice stream max_tokens stop_sequences thinking
        output_config output_format cache_control context_management compaction resumption
        server_timeout_minutes"),
    (Field, Label, "metadata diagnostics"),
    (Field, Remove, "model service_tier inference_geo user_profile_id workspace_id betas"),
    (Field, OUTSIDE, "mcp_servers"),
    (Field, STATE, "container thread"),
    (Field, PRICE, "speed fallbacks fallback_credit_token billing_policy"),

    (Tool, Forward, "
        custom bash text_editor memory computer computer_toolset browser_toolset wait
        tool_search_tool_bm25 tool_search_tool_regex"),
    (Tool, OUTSIDE, "web_search web_fetch code_execution mcp_toolset"),
    (Tool, PRICE, "advisor"),

    (Content, Forward, "
        advisor_redacted_result advisor_result advisor_tool_result advisor_tool_result_error
        base64 bash_code_execution_output bash_code_execution_result
        bash_code_execution_tool_result bash_code_execution_tool_result_error browser_state
        code_execution_output code_execution_result code_execution_tool_result
        code_execution_tool_result_error compaction content document
        encrypted_code_execution_result fallback file image mcp_tool_listing mcp_tool_result
        mcp_tool_use redacted_thinking search_result server_tool_use text
        text_editor_code_execution_create_result text_editor_code_execution_str_replace_result
        text_editor_code_execution_tool_result text_editor_code_execution_tool_result_error
        text_editor_code_execution_view_result thinking tool_addition tool_reference
        tool_removal tool_result tool_search_tool_result tool_search_tool_result_error
        tool_search_tool_search_result tool_use url web_fetch_result web_fetch_tool_result
        web_fetch_tool_result_error web_search_result web_search_tool_result
        web_search_tool_result_error"),
    (Content, STATE, "container_upload"),

    (ContentKey, Forward, "id tool_use_id tool_id tab_id download_id"),
    // These are records of what has happened, and only text to the provider.
    (ContentKey, Forward, "
        tool_use.input server_tool_use.input mcp_tool_use.input text.data text.citations
        browser_state.tabs browser_state.state_changes web_search_result.url
        web_fetch_result.url"),
    (ContentKey, OUTSIDE, "url"),
    (ContentKey, STATE, "file_id"),

    (Beta, Forward, "
        claude-code prompt-caching extended-cache-ttl prompt-caching-scope context-1m
        output-128k output-300k model-context-window-exceeded context-management compact
        resumption task-budgets effort structured-outputs interleaved-thinking dev-full-thinking
        redact-thinking thinking-token-count thinking-display-updates thinking-display-titles
        thinking-binding-controls computer-use advanced-tool-use tool-search-tool inline-tools
        token-efficient-tools fine-grained-tool-streaming per-turn-control
        mid-conversation-system mid-conversation-tool-changes mid-conversation-output-config
        mid-conversation-system-clear-at token-counting"),
    (Beta, OUTSIDE, "
        mcp-client mcp-tunnels code-execution web-search web-fetch managed-agents webhooks
        telemetry-destinations ce-connectors ce-plugins"),
    (Beta, STATE, "
        files-api skills message-threads agent-memory dreaming user-profiles efs
        platform-efs-attestation spend-limit-reads analytics-usage-cost admin-user-sign-out
        admin-ip-allowlist ce-claude-code-managed-settings ce-project-tags
        experimental-claude-tag google-managed-data-controls"),
    (Beta, PRICE, "
        fast-mode advisor-tool server-side-fallback fallback-credit user-profiles-billing"),

    (Path, OUTSIDE, "agents deployments deployment_runs environments sessions tunnels"),
    // `messages` stands for its batches.
    (Path, STATE, "
        messages compliance dreams files memory_stores organizations skills user_profiles vaults"),
];
