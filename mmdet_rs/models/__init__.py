"""Registered network components."""
