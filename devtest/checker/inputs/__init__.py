"""The data that a check draws for the operator's inputs."""
