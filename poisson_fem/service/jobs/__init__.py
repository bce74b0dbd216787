"""The queue of jobs, their store and their workers."""
