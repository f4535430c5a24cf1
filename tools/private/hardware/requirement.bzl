"""The requirement language. The twin of devtest/hardware/requirement.py; one table of cases tests both."""

load(":amounts.bzl", "EXAMPLES", "PARSERS")

_MAX_LENGTH = 100
_NO_LIMIT = 1 << 500

BUILT_IN_TERMS = {
    "cuda": {"about": "cuda", "kind": "cuda_version"},
    "cudnn": {"about": "cuda", "kind": "cudnn_version"},
    "gpu_memory": {"about": "cuda", "kind": "bytes"},
    "gpus": {"about": "cuda", "kind": "count"},
    "lapack": {"about": "cpu", "kind": "flag"},
    "magma": {"about": "cuda", "kind": "flag"},
    "rocm": {"about": "cuda", "kind": "flag"},
    "sm": {"about": "cuda", "kind": "capability"},
    "triton": {"about": "cuda", "kind": "version"},
}

def _words(text):
    for space in "\t\n\r".elems():
        text = text.replace(space, " ")
    return [word for word in text.lower().split(" ") if word]

def _error(message):
    return struct(error = message)

def _bounds(name, kind, comparison):
    if not comparison:
        if kind in EXAMPLES:
            return _error("%s needs an amount, as in %s%s" % (name, name, EXAMPLES[kind]))
        return struct(spelling = "", low = 1 if name == "gpu" else 0, high = _NO_LIMIT, error = None)
    if kind == "flag":
        return _error("%s takes no amount%s" % (name, ", but gpus does" if name == "gpu" else ""))
    amount_text = comparison.lstrip("<>=!")
    operator = comparison[:len(comparison) - len(amount_text)]
    if operator not in (">=", "<", "=="):
        return _error("%s is no operator: choose from >=, <, == and a leading 'not'" % operator)
    amount = PARSERS[kind](amount_text)
    if amount.error:
        return amount
    high = {"<": amount.value, "==": amount.value + amount.step, ">=": _NO_LIMIT}[operator]
    return struct(spelling = operator + amount.text, low = 0 if operator == "<" else amount.value, high = high, error = None)

def parse(text, terms):
    """Reads a requirement: that `fact` is present and in [low, high); or, if `negated`, that it is not.

    Args:
      text: as the user wrote it.
      terms: the `kind` of each word and the device that it is `about`.

    Returns:
      A struct of those fields, `text` as tags spell it, and `error`, which alone is set if the text is bad.
    """
    if type(text) != "string":
        return _error("a requirement is a string such as 'sm>=80', not %r." % (text,))
    if len(text) > _MAX_LENGTH:
        return _error("a requirement has at most %d characters: '%s'... has %d." % (_MAX_LENGTH, text[:20], len(text)))
    words = _words(text)
    negated = words[:1] == ["not"]
    body = "".join(words[1:] if negated else words)
    name = body[:min([len(body)] + [body.find(char) for char in "<>=!".elems() if char in body])]
    if name != "gpu" and name not in terms:
        return _error("unknown requirement '%s'. Choose from: %s." % (name, ", ".join(sorted(terms.keys() + ["gpu"]))))
    term = {"about": "all", "kind": "count"} if name == "gpu" else terms[name]
    bounds = _bounds(name, "flag" if name == "gpu" else term["kind"], body[len(name):])
    if bounds.error:
        return _error("bad requirement '%s': %s." % (text, bounds.error))
    return struct(
        text = ("not " if negated else "") + name + bounds.spelling,
        fact = "gpus" if name == "gpu" else name,
        kind = term["kind"],
        about = term["about"],
        low = bounds.low,
        high = bounds.high,
        negated = negated,
        error = None,
    )

def binds(requirement, device):
    return requirement.about in (device, "all")

# `found` is a fact's value in a profile that has been checked.
def holds_for(requirement, found):
    if found == None or found == False:
        return requirement.negated
    value = 1 if requirement.kind == "flag" else PARSERS[requirement.kind]("".join(_words(str(found)))).value
    return (requirement.low <= value and value < requirement.high) != requirement.negated

def implies(first, second):
    """Whether every machine that meets `first` meets `second`."""
    return first.fact == second.fact and {
        (False, False): second.low <= first.low and first.high <= second.high,
        (False, True): first.high <= second.low or second.high <= first.low,
        (True, False): False,
        (True, True): first.low <= second.low and second.high <= first.high,
    }[(first.negated, second.negated)]

def gpus_needed(requirements):
    return max([0] + [each.low for each in requirements if each.fact == "gpus" and not each.negated])

def needs_whole_gpus(requirements):
    return any([each.fact == "gpu_memory" and each.low and not each.negated for each in requirements])

def tags_of(requirement):
    """`cudnn>=7000` also gives `cudnn`, so that one filter leaves out every version."""
    has_bare_form = not requirement.negated and requirement.kind not in EXAMPLES
    return ([requirement.fact] if has_bare_form and requirement.fact != requirement.text else []) + [requirement.text]

# Its part of a target's name: `gpus>=2` gives `gpus_ge_2`.
def suffix_of(requirement):
    suffix = requirement.text.lower()
    for symbol, letters in [(">=", "_ge_"), ("<", "_lt_"), ("==", "_eq_"), (".", "_"), (" ", "_")]:
        suffix = suffix.replace(symbol, letters)
    return suffix
