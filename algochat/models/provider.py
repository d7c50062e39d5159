"""Makes single requests to one model, through pydantic-ai, and says why one failed."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from algochat.errors import AlgoChatError, BadInput
from algochat.models.endpoint import Endpoint
from algochat.models.meter import Meter

UNKNOWN_WINDOW = 128_000  # tokens. A server whose window is smaller refuses by itself.
# Ollama's default window. It silently drops the start of a prompt that is too long.
OLLAMA_WINDOW = 4096
OLLAMA_URL = "http://127.0.0.1:11434/v1"
_OUTPUT_TOKENS = 4096
_THINKING_TOKENS = 8192  # for the large models whose window is known, most of which think first
_LEAST_OUTPUT_TOKENS = 128
_NO_KEY = "none"
# OpenRouter may cut the middle out of a long prompt, unless it is told not to.
_UNCUT = {"plugins": [{"id": "context-compression", "enabled": False}]}

# Errors are posted to a council's room, and a provider's own text may quote a key, so we use these.
_EXPLANATIONS: tuple[tuple[Any, str, str], ...] = (
    (exceptions.ModelAuthenticationError, "refused the API key", "Check {key}"),
    (exceptions.ModelNotFoundError, "is not known to its provider", "Check its name and `url`"),
    (exceptions.ModelQuotaExceededError, "has no credit left", "Top up the provider's account"),
    (exceptions.ModelRateLimitError, "is over its rate limit", "Wait, or add a fallback"),
    (
        exceptions.ModelContextWindowExceededError,
        "cannot read this much",
        "Send it in parts, and set `context_tokens` to the model's window",
    ),
    ((TimeoutError, exceptions.ModelTimeoutError), "did not answer in time", "Raise its `seconds`"),
    (exceptions.ModelConnectionError, "cannot be reached", "Check its URL, and that it is running"),
    (exceptions.UnexpectedModelBehavior, "gave no usable answer", "Try a larger model"),
)


class Rejected(AlgoChatError):
    """The server would not take the request in this form, and may in a plainer one."""


class Client:
    """One model, with its limits on tokens and time. Raises BadInput if it cannot be set up."""

    def __init__(self, source: Endpoint | Model, seconds: float) -> None:
        endpoint = source if isinstance(source, Endpoint) else Endpoint(name=source.model_name)
        self._model = _connect(source) if isinstance(source, Endpoint) else source
        self._key = endpoint.key_env or ("`key_env`" if endpoint.url else "the provider's key")
        self._seconds = endpoint.seconds or seconds
        self.name = self._model.model_name
        self.enforces_schemas = bool(self._model.profile.get("supports_json_schema_output"))
        known = self._model.context_window
        local_ollama = self._model.system == "ollama" and self.enforces_schemas  # unlike its cloud
        known = OLLAMA_WINDOW if local_ollama else known
        window = endpoint.context_tokens or known or UNKNOWN_WINDOW
        self._silent_window = window if local_ollama else None
        usual = _THINKING_TOKENS if known else _OUTPUT_TOKENS
        self._output_tokens = endpoint.max_output_tokens or min(usual, window // 4)
        self.room = window - self._output_tokens  # for a prompt

    async def request(
        self, messages: Sequence[ModelMessage], parameters: ModelRequestParameters, tokens: int
    ) -> ModelResponse:
        """`tokens` is the prompt's estimated size, which the meter must allow."""
        meter, most = Meter.current(), self._output_tokens
        if (spare := meter.allow(tokens + _LEAST_OUTPUT_TOKENS)) is not None:
            most = min(most, spare + _LEAST_OUTPUT_TOKENS)
        settings = ModelSettings(max_tokens=most, timeout=self._seconds)
        if self._model.system == "openrouter":
            settings["extra_body"] = _UNCUT
        try:
            async with asyncio.timeout(self._seconds):
                response = await model_request(
                    self._model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                )
        except Exception as error:  # each provider's client has its own classes
            raise self._explain(error) from error
        # A server that reports no usage must not slip under a cap.
        meter.spend(response.usage.total_tokens or tokens, _dollars(response))
        window = self._silent_window
        if window and _was_cut(response.usage.input_tokens, tokens, window):  # our estimate was low
            raise self.failure("filled its window, so it may not have read it all", "Send less")
        return response

    def failure(self, what: str, fix: str) -> AlgoChatError:
        return AlgoChatError("model_failed", f"The model {self.name} {what}", fix)

    def _explain(self, error: Exception) -> AlgoChatError:
        for kind, what, fix in _EXPLANATIONS:
            if isinstance(error, kind):
                return self.failure(what, fix.format(key=self._key))
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else None
        failure = self.failure(
            f"answered with {f'HTTP {status}' if status else 'an error'}",
            "Check its name, key and limits",
        )
        if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError):
            return Rejected(failure.code, failure.message, failure.fix)
        return failure


def _was_cut(read: int, estimate: int, window: int) -> bool:
    """Whether Ollama cut the prompt. It keeps a full window or, in newer releases, about half."""
    half = window // 2
    return read >= window - _LEAST_OUTPUT_TOKENS or (half < read <= half + 4 and estimate > half)


def _connect(endpoint: Endpoint) -> Model:
    try:
        if not (options := _options(endpoint)):
            return infer_model(endpoint.name)

        def provider(name: str) -> Provider[Any]:
            return infer_provider_class(name)(**options)

        return infer_model(endpoint.name, provider)
    except BadInput:
        raise
    except (exceptions.UserError, ImportError, TypeError, ValueError) as error:
        raise _cannot_use(endpoint.name, error) from None


def _options(endpoint: Endpoint) -> dict[str, str]:
    """The provider's options. Its usual key is never sent to a `url` that the user gives."""
    options = {}
    if endpoint.url:
        options = {"base_url": str(endpoint.url), "api_key": _NO_KEY}
    elif endpoint.name.startswith("ollama:") and not os.environ.get("OLLAMA_BASE_URL"):
        options = {"base_url": OLLAMA_URL}
    if endpoint.key_env:
        if not (key := os.environ.get(endpoint.key_env, "").strip()):
            message = f"The variable that `key_env` names for {endpoint.name} is not set"
            raise BadInput("bad_model", message, "Export it, with the key as its value")
        options["api_key"] = key
    return options


def _cannot_use(name: str, error: Exception) -> BadInput:
    with suppress(ValueError, ImportError):
        variables = infer_provider_class(name.partition(":")[0]).credential_env_vars
        if variables and not any(map(os.environ.get, variables)):
            return BadInput("bad_model", f"There is no key for {name}", f"Set {variables[0]}")
    why = str(error).rstrip(".?").removesuffix(f": {name}")
    fix = "Give provider:name, such as anthropic:claude-sonnet-5-6 or ollama:qwen3"
    return BadInput("bad_model", f"Cannot use the model {name}: {why}", fix)


def _dollars(response: ModelResponse) -> float:
    with suppress(LookupError, ValueError):
        return float(response.usage.cost or response.cost().total_price)
    return 0
