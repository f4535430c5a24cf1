"""Turns a real signature into flat arguments, one for each tensor or plain value, and back."""
