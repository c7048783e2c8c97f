"""A site's own Python, which has a say in how blades are launched."""
