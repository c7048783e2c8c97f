"""Everything that can happen to a farm, as functions of its state. No I/O: what must be stored or sent gathers in
`Farm.changes`."""
