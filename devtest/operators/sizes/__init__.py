"""Which sizes to try, what they cost, and how a failure shrinks."""
