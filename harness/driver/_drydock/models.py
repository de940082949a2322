"""Makes LiteLLM work offline and through the gateway."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

CHAT = "openai_chat_completions"
# The prefix of a model's name by which LiteLLM chooses each API format.
PREFIXES = {
    CHAT: "openai",
    "openai_responses": "openai",
    "anthropic_messages": "anthropic",
    "google_generate_content": "gemini",
}
# The gateway's variables lead LiteLLM to it for these providers.
GATEWAY_PROVIDERS = ("openai", "anthropic", "gemini", "openrouter", "deepseek")
# These keep LiteLLM from downloading newer copies of what it ships.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}


def has_litellm() -> bool:
    """Whether LiteLLM is installed. Importing it takes seconds."""
    return importlib.util.find_spec("litellm") is not None


def api_formats(model: str, env: Mapping[str, str]) -> list[str]:
    """The formats that the provider is thought to speak, best first."""
    formats = env.get("LLM_API_FORMATS", CHAT).split(",")
    if "LLM_PROVIDER" in env or formats != [CHAT]:
        return formats
    # Nothing is known of this server. As in Harbor, a prefix of the model's name then decides.
    return [name for name, prefix in PREFIXES.items() if model.startswith(f"{prefix}/")] + formats


def litellm_name(model: str, env: Mapping[str, str], only_prefix: str | None = None) -> str:
    """`model` with a prefix that sends LiteLLM to the gateway, which replaces the name anyway.

    `only_prefix` is for an agent that speaks one provider's format, whichever provider it uses.
    """
    prefix, has_prefix, _ = model.partition("/")
    api_format = env.get("LLM_API_FORMAT", CHAT)
    names_no_format = "LLM_PROVIDER" in env or api_format == CHAT
    if only_prefix is None and names_no_format and has_prefix and prefix in GATEWAY_PROVIDERS:
        return model
    wanted = only_prefix or PREFIXES[api_format]
    if has_prefix and prefix == wanted:
        return model
    return f"{wanted}/{env.get('LLM_MODEL', model)}"
