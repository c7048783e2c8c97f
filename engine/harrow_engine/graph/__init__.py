"""What each job has to run, in which order, and how far it has got."""
