"""`edgeflow`: nodes and then edges, classes and then values."""
