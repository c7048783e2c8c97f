"""Who may use the Tractor facade, and everything but spooling that they ask of it: logins, operations and queries."""
