"""Box forms, overlap, suppression and windows."""
