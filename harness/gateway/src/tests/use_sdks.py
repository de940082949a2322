"""Uses each official SDK as an agent would, with nothing but the gateway's variables."""

import os

import anthropic
import openai
from google import genai
from google.genai import errors, types

model = os.environ["LLM_MODEL"]


def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return "rain"


google = genai.Client()
config = types.GenerateContentConfig(
    system_instruction="Be brief.",
    tools=[get_weather],
    automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    thinking_config=types.ThinkingConfig(include_thoughts=True),
    max_output_tokens=100,
)
whole = google.models.generate_content(model=model, contents="Weather?", config=config)
result = types.Part.from_function_response(name="get_weather", response={"url": "https://a.invalid"})
history = ["Weather?", whole.candidates[0].content, result]
*_, last = google.models.generate_content_stream(model=model, contents=history, config=config)
assert whole.function_calls[0].args == last.function_calls[0].args == {"city": "Paris"}
assert google.models.count_tokens(model=model, contents="Weather?").total_tokens == 12
assert google.models.get(model=model).input_token_limit == 8192
assert [entry.name for entry in google.models.list()] == [f"models/{model}"]
try:
    google.models.generate_content(model=model, contents="?", config={"tools": [{"google_search": {}}]})
    raise AssertionError("a search was forwarded")
except errors.ClientError as error:
    assert error.code == 400 and "reaches outside" in error.message

claude = anthropic.Anthropic(_strict_response_validation=True)
assert claude.models.retrieve(model).max_input_tokens == 8192
assert [entry.max_tokens for entry in claude.models.list()] == [512]
messages = [{"role": "user", "content": "Weather?"}]
assert claude.messages.count_tokens(model=model, messages=messages).input_tokens == 12

gpt = openai.OpenAI()
assert gpt.models.retrieve(model).context_window == 8192
assert [entry.max_output_tokens for entry in gpt.models.list()] == [512]
assert gpt.responses.input_tokens.count(model=model, input="Weather?").input_tokens == 12
