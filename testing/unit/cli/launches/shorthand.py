"""In the lint's tests, @L stands for a kernel launch and @C for its check."""

LAUNCH = "k<<<g, b>>>(x);"
CHECK = "C10_CUDA_KERNEL_LAUNCH_CHECK();"


def expand(code):
    return code.replace("@L", LAUNCH).replace("@C", CHECK)
