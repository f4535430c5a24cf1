"""The one account of a file's tests: what its source shows, compared with what a runner will run."""
