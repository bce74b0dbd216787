"""What makes a result fail: a baseline that it has left, or an order that it misses."""
