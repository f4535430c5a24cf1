"""What happens around every case, whichever runner starts it."""
