"""Harrow for pipeline code: resource models, frame lists and the client."""
