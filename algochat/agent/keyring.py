"""Passphrases in the system keyring, which is used only for keys that were stored with it."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any

from algochat import terminal
from algochat.errors import BadInput

SERVICE = "algochat"
UNATTENDED_SECONDS = 10  # a locked keyring shows a dialog, and waits for ever


def get(name: str) -> str | None:
    return _call(lambda keyring: keyring.get_password(SERVICE, name)) or None


def put(name: str, passphrase: str) -> None:
    _call(lambda keyring: keyring.set_password(SERVICE, name, passphrase))
    if get(name) != passphrase:
        raise _unusable("it does not keep what it is given")


def delete(name: str) -> None:
    _call(lambda keyring: keyring.delete_password(SERVICE, name))


def _call(use: Callable[[Any], Any]) -> Any:
    """Run `use` on the keyring in a thread, so that a keyring that hangs can be given up on."""
    import keyring  # slow to import, and seldom needed

    outcome: Future[Any] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(use(keyring))
        except Exception as error:  # noqa: BLE001  backends raise what they like, secrets included
            outcome.set_exception(_unusable(type(error).__name__))

    Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(None if terminal.is_attended() else UNATTENDED_SECONDS)
    except TimeoutError:
        raise _unusable("it gave no answer") from None


def _unusable(reason: str) -> BadInput:
    fix = "Unlock it or install one (see `keyring diagnose`), or use ALGOCHAT_PASSPHRASE instead"
    return BadInput("no_keyring", f"The system keyring cannot be used: {reason}", fix)
