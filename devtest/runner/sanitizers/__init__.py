"""Runs cases under AddressSanitizer or compute-sanitizer, and makes each finding the failure of its case."""
