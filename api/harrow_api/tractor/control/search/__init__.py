"""Tractor's tables, and searches of them.

The tables are not stored: most tasks have no row anywhere. The `*_fields` modules work out each column, `rows` and
`scan` walk just the jobs and tasks that can match, and `sql` tests them, a page at a time, in a private SQLite.
"""
