"""Turns the words of --@devtest//tools/cuda:archs into nvcc's flags."""

load("//tools/private/hardware:amounts.bzl", "PARSERS")

_FLAG = "--@devtest//tools/cuda:archs"

def _parse(word, known):
    """The ("sm" or "compute", number) pairs that one word asks for."""
    name = word.removesuffix("+ptx")
    kinds = ["compute"] if name.startswith("compute") else ["sm"] if name == word else ["sm", "compute"]
    number = name.removeprefix("compute").removeprefix("sm").removeprefix("_").replace(".", "")

    # The suffixes select instructions of one architecture (from sm_90) or one family (from sm_100).
    base = number[:-1] if number[-1:] in ("a", "f") else number
    if not base.isdigit() or int(base) < {"a": 90, "f": 100}.get(number[-1], 0) or (known and base not in known):
        choices = ", ".join(["sm_" + choice for choice in sorted(known, key = int)]) or "sm_NN"
        fail("%s: %r is no GPU architecture of this nvcc. Choose from %s; compute_NN embeds PTX." % (_FLAG, word, choices))
    return [(kind, number) for kind in kinds]

def machines_architectures(capability, known, any_gpu):
    """What `auto` stands for: machine code for the weakest GPU, and PTX that the driver compiles for later ones.

    Args:
      capability: the profile's `sm`, or None if it has no GPU.
      known: the numbers that nvcc knows, or nothing to accept any.
      any_gpu: whether, with no GPU here, the code will be taken to one that is unknown.

    Returns:
      Words for `gencode_flags`.
    """
    numbers = sorted([int(each) for each in known if each.isdigit()])
    if not capability:
        return ["sm_90", "compute_90"] + (["compute_%d" % numbers[0]] if any_gpu and numbers else [])
    number = PARSERS["capability"](str(capability).strip()).value
    if number in numbers or not numbers:
        return ["sm_%d" % number, "compute_%d" % number]
    if number < numbers[0]:
        fail("devtest: this nvcc compiles for sm_%d and later, and the GPU is sm_%d. " % (numbers[0], number) +
             "Name an older toolkit in DEVTEST_CUDA_HOME, or another GPU in %s." % _FLAG)
    return ["compute_%d" % max([each for each in numbers if each < number])]

def gencode_flags(values, known):
    """nvcc's flags for a list of architectures.

    Args:
      values: words such as `sm_90`, `sm_90a` and `compute_90`, or torch's `9.0` and `9.0+PTX`.
      known: the numbers that nvcc knows, or nothing to accept any.

    Returns:
      A `-gencode` flag for each.
    """
    text = " ".join(values).lower().replace(";", " ").replace("\t", " ").replace(" +", "+")
    pairs = [pair for word in text.split(" ") if word for pair in _parse(word, known)]
    if not pairs:
        fail("%s is empty: name an architecture, such as sm_90." % _FLAG)
    return sorted({"-gencode=arch=compute_%s,code=%s_%s" % (number, kind, number): None for kind, number in pairs})
