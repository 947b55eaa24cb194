"""The public functions behind each command."""
