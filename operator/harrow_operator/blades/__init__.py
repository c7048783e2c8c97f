"""Blades as pods: one Deployment for each pool and size."""
