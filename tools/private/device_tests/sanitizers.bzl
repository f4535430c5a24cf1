"""What --config=asan, --config=memcheck and the like add to a device test."""

CUDA_TOOLS = ["initcheck", "memcheck", "racecheck", "synccheck"]

_ASAN = {"asan": Label("//tools/sanitizers:asan_program")}
_CUDA = {name: Label("@devtest_sanitizer//:program") for name in CUDA_TOOLS}

def _attributes(tools):
    def by_tool(value):
        return select({Label("//tools/sanitizers:" + name): value(name) for name in tools} | {"//conditions:default": []})

    return struct(
        args = by_tool(lambda name: ["--test_sanitizer=" + name, "--test_sanitizer_tool=$(rootpath %s)" % tools[name]]),
        data = by_tool(lambda name: [tools[name]]),
    )

# Flags and not variables of .bazelrc, so that a bundle keeps them.
FOR_CPU = _attributes(_ASAN)
FOR_GPU = _attributes(_ASAN | _CUDA)
