"""`algochat serve`: an agent that a file describes, kept online."""
