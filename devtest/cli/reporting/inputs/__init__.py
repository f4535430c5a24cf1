"""Reads what test runs leave behind. `paths` decides which of the other modules reads what."""
