"""Arrays with a length that is known only at run time, such as `x[:k]` for a traced `k`."""
