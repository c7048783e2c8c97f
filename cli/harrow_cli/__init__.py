"""The `harrow` command, and the only place where the parts are wired together."""
