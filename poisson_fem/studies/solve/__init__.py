"""The report and the task of a solve."""
