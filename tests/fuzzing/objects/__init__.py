"""Programs over objects that change between calls, against plain Python. See docs/testing.md."""
