"""Runs JavaScript against the npm packages that package.json pins.

process = await asyncio.create_subprocess_exec(*command(Path("script.mjs")), "argument")
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from unittest import SkipTest

_HERE = Path(__file__).parent
_MODULES = _HERE / "node_modules"
_ENVIRONMENT = dict(os.environ)  # as it is before a test hides HOME, where npm's settings are
# Some of the packages' dependencies are CommonJS, and call `require` for Node's own modules.
_REQUIRE = "import {createRequire as _r} from 'node:module'; const require = _r(import.meta.url);"


def command(script: Path) -> list[str]:
    """The arguments that run one ES module, bundled with the packages that it imports.

    Node cannot import ts-algochat as it is published. Without Node this raises SkipTest, which
    pytest takes as a skip, unless CI is set.
    """
    node, npm = shutil.which("node"), shutil.which("npm")
    if not (node and npm):
        raise (RuntimeError if _ENVIRONMENT.get("CI") else SkipTest)("This needs Node and npm")
    with (_HERE / "package.json").open("rb") as manifest:
        fcntl.flock(manifest, fcntl.LOCK_EX)  # test workers take turns
        pins = manifest.read()
        bundles = _MODULES / f".bundles-{_digest(pins)}"
        if not bundles.exists():
            _run(npm, "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts")
            bundles.mkdir()
        bundle = bundles / f"{script.stem}-{_digest(script.read_bytes())}.mjs"
        if not bundle.exists():
            draft = bundle.with_suffix(".draft")
            options = ["--bundle", "--platform=node", "--format=esm", f"--banner:js={_REQUIRE}"]
            _run(_MODULES / ".bin/esbuild", script.resolve(), *options, f"--outfile={draft}")
            draft.rename(bundle)
    return [node, str(bundle)]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _run(*arguments: str | Path) -> None:
    environment = _ENVIRONMENT | {"NODE_PATH": str(_MODULES)}
    done = subprocess.run(
        arguments, cwd=_HERE, env=environment, capture_output=True, text=True, timeout=300
    )
    if done.returncode:
        raise RuntimeError(f"{arguments[0]} failed:\n{done.stderr}")
