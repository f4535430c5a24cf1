"""What the host and the devices share in comparing dense values: reading, tiling, exact verdicts, the summary."""
