"""Who runs next, and why the others wait. No I/O: state, events and an injected clock."""
