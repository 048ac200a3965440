"""The intermediate representation: cost and constraint terms in standardized units (label mean 0, std 1)."""
