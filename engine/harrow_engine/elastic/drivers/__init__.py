"""Drivers that start each blade by itself: as a process on this machine, or as a job of a base queue."""
