"""Backends for the `keyring` library, which PYTHON_KEYRING_BACKEND selects."""

import os
import threading
from pathlib import Path
from urllib.parse import quote

from keyring.backend import KeyringBackend


class Folder(KeyringBackend):
    priority = 1

    def get_password(self, service, username):
        path = self._path(service, username)
        return path.read_text() if path.exists() else None

    def set_password(self, service, username, password):
        self._path(service, username).write_text(password)

    def delete_password(self, service, username):
        self._path(service, username).unlink()

    def _path(self, service, username):
        return Path(os.environ["TEST_KEYRING"], quote(f"{service} {username}", safe=""))


class Indiscreet(Folder):
    def set_password(self, service, username, password):
        raise RuntimeError(f"cannot keep {password}")


class Locked(Folder):
    def get_password(self, service, username):
        threading.Event().wait()
