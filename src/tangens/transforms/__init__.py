"""Forward mode, reverse mode, batching and custom rules."""
