"""`swingnn-e`."""
