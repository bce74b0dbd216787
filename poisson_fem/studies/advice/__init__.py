"""Which step and batch size can be afforded."""
