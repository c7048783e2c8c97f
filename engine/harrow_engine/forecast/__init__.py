"""When each job will end: the real scheduler and planner, run ahead on a copy of the farm."""
