"""What `devtest report` is made of.

`inputs` reads each path into `results.Machine`s. `findings` judges them together, and `outputs` shows the outcome.
`json_report` stores it, and reads it back as an input.
"""
