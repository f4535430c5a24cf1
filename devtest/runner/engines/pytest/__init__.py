"""Runs pytest's items, under plain pytest and under devtest's runner."""
