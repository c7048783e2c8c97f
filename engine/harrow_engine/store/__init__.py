"""The durable copy of the farm, in SQLite or PostgreSQL."""
