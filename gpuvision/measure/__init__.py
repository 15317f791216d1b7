"""Measured times and counted costs."""
