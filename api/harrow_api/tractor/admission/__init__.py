"""Who may use the facade, and in which role."""
