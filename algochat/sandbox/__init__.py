"""Confines a user's command: with bubblewrap on Linux, and with Seatbelt on macOS.

Read `layout.py` first: it decides what a command may read and write, and every other path is out
of reach. `linux.py` and `macos.py` each turn a layout into a command line, and `system.py` chooses.
"""
