"""What Pixar's Tractor looks like from outside: its wire, its job language and its configuration files.

Nothing is imported here, so that the process that reads a large script does not have to load the web framework.
"""
