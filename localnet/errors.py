"""The error that callers of the Python API see. HTTP clients get statuses instead."""


class LocalnetError(Exception):
    """What went wrong, with a stable `code` for programs and a `fix` for people."""

    def __init__(self, message: str, *, code: str, fix: str) -> None:
        super().__init__(message)
        self.code = code
        self.fix = fix


def bad_option(name: str, value: object, wanted: str) -> LocalnetError:
    message = f"{name} cannot be {value!r:.80}"
    return LocalnetError(message, code="bad_option", fix=f"Give {wanted}.")
