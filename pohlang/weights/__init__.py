"""Learning the weights of rules from held-out error, and the sensitivity of ranks to the weights."""
