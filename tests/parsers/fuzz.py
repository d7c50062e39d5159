"""Fuzzes every parser with atheris. An input's first byte picks the parser."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["algochat", "council", "localnet"]):
    from tests.parsers.targets import TARGETS, feed

NAMES = list(TARGETS)

with tempfile.TemporaryDirectory() as corpus:
    for number, (_, sample) in enumerate(TARGETS.values()):
        Path(corpus, str(number)).write_bytes(bytes([number]) + sample)
    atheris.Setup(
        [sys.argv[0], "-max_total_time=300", "-timeout=5", *sys.argv[1:], corpus],
        lambda data: data and feed(NAMES[data[0] % len(NAMES)], data[1:]),
    )
    atheris.Fuzz()
