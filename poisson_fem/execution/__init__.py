"""Independent jobs on any executor, with checkpoints."""
