import pytest

from tests.minds.providers import serve_models


@pytest.fixture
async def provider(monkeypatch):
    async with serve_models(monkeypatch) as provider:
        yield provider
