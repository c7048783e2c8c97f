"""Tractor's conventions for launching a command and reading its output."""
