"""Explains a clash with py-algochat to a program that imports `algochat`. It holds no keys.

If that package is installed over this one, its `__init__.py` runs in place of ours and imports its
`keys.py`. Python prefers a folder to a file of the same name, so it gets this instead.
"""

from pathlib import Path

from _algochat_install import CLASH, repair

if Path(__file__).parent.with_suffix(".py").exists():
    raise ImportError(f"{CLASH}. Give it an environment of its own, and run here: {repair()}")
