"""Runs the user's functions under a transformation, and records what they read and write."""
