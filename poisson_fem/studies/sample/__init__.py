"""The report and the task of a run of chains."""
