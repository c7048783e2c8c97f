"""Starting blades when work waits, and taking them away when it does not. The planner is pure; a driver acts."""
