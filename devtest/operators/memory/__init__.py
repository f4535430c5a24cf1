"""Memory with nothing mapped around it, or between its rows."""
