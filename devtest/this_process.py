"""What a runner has arranged in this process, and what is running in it: the state that the lower layers read."""

is_selection_deferred = False
"""The runner wants to see every case before it applies the device and dtype flags."""

is_supervised = False
"""A supervisor blames a crash on its case, and starts a fresh process for each `@isolated` one."""

crash_log = 2
"""The file descriptor that gets the stack of a case that ends its process."""

running_device: str | None = None
