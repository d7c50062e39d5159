"""Confines a user's command: with bubblewrap on Linux, and with Seatbelt on macOS.

`layout` decides what a command may read and write, and `linux` and `macos` each turn that into a
command line. A path is out of reach unless the layout opens it.
"""
