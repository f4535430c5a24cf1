"""The public decorators. They only record `Marks`, which `expansion` and `lifecycle` read."""
