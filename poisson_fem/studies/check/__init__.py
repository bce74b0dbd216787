"""Whether SGLD can work on a problem."""
