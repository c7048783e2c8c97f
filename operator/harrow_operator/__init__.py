"""Kubernetes: resources in, status and Events out, and a Deployment of blades for each bucket."""
