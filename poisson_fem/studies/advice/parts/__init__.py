"""The tables, sentences and plots of the reports on advice and on a step."""
