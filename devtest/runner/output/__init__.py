"""The log and the XML of a run."""
