"""Lists the rules and bounds that the data violates, without solving."""
