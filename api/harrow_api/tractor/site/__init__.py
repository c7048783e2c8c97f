"""A Tractor site's configuration files, and what they mean in Harrow's terms."""
