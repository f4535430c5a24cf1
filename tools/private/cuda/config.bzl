"""What depends on --config=cuda."""

_CUDA_ENABLED = Label("//tools:cuda_enabled")
_NEEDS_CONFIG_CUDA = Label("//tools:needs_config_cuda")

def needs_config_cuda(constraints = []):
    """A `target_compatible_with` that makes a target SKIPPED without --config=cuda, and is `constraints` with it."""
    return select({_CUDA_ENABLED: constraints, "//conditions:default": [_NEEDS_CONFIG_CUDA]})
