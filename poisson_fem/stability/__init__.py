"""The linearized chain, and the one stability limit."""
