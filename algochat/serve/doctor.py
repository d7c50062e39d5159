"""What `algochat doctor` says about models. It calls none, since a call costs money."""

import os
from importlib.util import find_spec

from algochat.cli import Check, Context

_PROVIDERS = {
    "ANTHROPIC_API_KEY": "anthropic",
    "GOOGLE_API_KEY": "google",
    "GEMINI_API_KEY": "google",
    "OPENAI_API_KEY": "openai",
    "OPENAI_BASE_URL": "openai-chat",
    "OPENROUTER_API_KEY": "openrouter",
    "OLLAMA_BASE_URL": "ollama",
}


async def check_models(context: Context) -> list[Check]:
    found = {name: os.environ[name] for name in _PROVIDERS if os.environ.get(name)}
    if not find_spec("pydantic_ai"):
        detail = "pydantic-ai is not installed, so no model can be used"
        fix = 'pip install "pydantic-ai-slim[anthropic,google,openai]>=2.85,<3"'
        return [Check("models", "warn" if found else "skip", detail, fix)]
    if not found:
        return [Check("models", "skip", "No provider's key is set. A local model needs none.")]
    if broken := [name for name, value in found.items() if not _is_one_word(value)]:
        detail = f"{broken[0]} holds a space, a quote or a character that is not ASCII"
        return [Check("models", "fail", detail, f"read -rs {broken[0]} && export {broken[0]}")]
    providers = ", ".join(dict.fromkeys(_PROVIDERS[name] for name in found))
    detail = f"Set up for {providers}. `serve --check` and `council run` try the models themselves."
    return [Check("models", "ok", detail)]


def _is_one_word(value: str) -> bool:
    return value.isascii() and value.isprintable() and not set(value) & set(" \"'")
