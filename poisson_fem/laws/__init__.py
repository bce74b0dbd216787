"""The chain's stationary law at one step: π^N, and how far it is from the truth."""
