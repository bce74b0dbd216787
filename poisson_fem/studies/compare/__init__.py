"""Which sampler and batch size are cheapest for one problem."""
