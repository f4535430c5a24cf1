"""What runs when a bundle is started. It needs only the standard library, and torch to learn about the hardware."""
