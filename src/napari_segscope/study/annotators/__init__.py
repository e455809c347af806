"""The agreement and the consensus of several annotators over a whole study."""
