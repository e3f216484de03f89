"""Whole jobs, built on everything else."""
