"""The dashboard: static files that use the native API."""
