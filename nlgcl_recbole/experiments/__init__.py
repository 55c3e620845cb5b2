"""Whole jobs, from settings to a run folder."""
