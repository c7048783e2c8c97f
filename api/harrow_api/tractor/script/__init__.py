"""The job language. It is Tcl in form, but it is only ever read as data."""
