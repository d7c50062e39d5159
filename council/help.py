"""This package's lines on the first page of `algochat --help`."""

HELP = {
    "Start": {"demo": "Watch it all work, on a free network of its own"},
    "Put models to work": {"council": "Put a question to several agents, and check their verdict"},
}
