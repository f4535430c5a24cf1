"""What `devtest report` is made of.

`inputs` turns each path into `model.Machine`s, through `junit`, `events`, `bazel_run` and `stored`. `findings` judges
them together, and `terminal`, `stored` and `page` show the outcome.
"""
