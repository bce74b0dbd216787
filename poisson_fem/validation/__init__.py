"""Referees that are independent of the solver: the exact law and the chains."""
