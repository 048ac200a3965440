"""Array algorithms with no domain knowledge."""
