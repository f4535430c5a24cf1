"""What tests written for absl and for PyTorch's own framework expect."""
