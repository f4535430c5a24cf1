"""Shares a machine's GPUs among test processes."""
