"""Builds the server out of engine, API and operator, and runs it."""
