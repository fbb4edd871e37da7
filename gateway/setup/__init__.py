"""`talaria setup`: from nothing to an answer in a chat."""
