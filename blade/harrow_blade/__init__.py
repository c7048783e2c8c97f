"""The agent that runs commands. It imports nothing else of Harrow, so that it fits into any image."""
