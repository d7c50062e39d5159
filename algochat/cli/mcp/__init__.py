"""Serves some of the operations to a model, over the Model Context Protocol."""
