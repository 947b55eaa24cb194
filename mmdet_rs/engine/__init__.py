"""Hooks, checkpoints and optimiser set-up."""
