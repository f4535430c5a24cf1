"""Turns the words of --@devtest//tools/cuda:archs into nvcc's flags."""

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
