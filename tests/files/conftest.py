from tests.cli.conftest import here, home

__all__ = ["here", "home"]
