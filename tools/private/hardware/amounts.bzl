"""The amounts that requirements compare, each put on one integer scale. The twin of devtest/hardware/amounts.py."""

_UNITS = {"GB": 1000000000, "GiB": 1 << 30, "MB": 1000000, "MiB": 1 << 20}

def _amount(text, value, step = 1):
    return struct(text = text, value = value, step = step, error = None)

def _error(message):
    return struct(error = message)

def _numbers(text, most):
    parts = text.split(".")
    if len(parts) > most or not all([part.isdigit() for part in parts]):
        return None
    return [int(part, 10) for part in parts]

def _not_an_amount(text, example):
    return _error("'%s' is not an amount such as %s" % (text, example))

def _count(text):
    numbers = _numbers(text, 1)
    return _amount(str(numbers[0]), numbers[0]) if numbers else _not_an_amount(text, "2")

def _capability(text):
    numbers = _numbers(text, 2)
    if not numbers:
        return _not_an_amount(text, "80")
    value = numbers[0] if len(numbers) == 1 else numbers[0] * 10 + numbers[1]
    if value < 20 or max([0] + numbers[1:]) > 9:
        return _error("no GPU has compute capability %s: write 8.0 as 80, and 12.0 as 120" % text)
    return _amount(str(value), value)

def _bytes(text):
    for unit, size in _UNITS.items():
        if text.endswith(unit.lower()):
            number = text[:-len(unit)]
            if not _numbers(number, 2):
                return _not_an_amount(number, "16GB")
            whole, _, fraction = number.partition(".")
            return _amount(number + unit, int(whole + fraction, 10) * size // int("1" + "0" * len(fraction)))
    return _error("'%s' needs a unit, as in 16GB: one of %s" % (text, ", ".join(_UNITS.keys())))

def _version(text):
    numbers = _numbers(text, 3)
    if not numbers:
        return _not_an_amount(text, "12.4")
    if max([0] + numbers[1:]) > 999:
        return _error("'%s' is not a version such as 12.4" % text)
    major, minor, patch = (numbers + [0, 0])[:3]
    spelling = ".".join([str(number) for number in numbers])
    return _amount(spelling, (major * 1000 + minor) * 1000 + patch, [1000000, 1000, 1][len(numbers) - 1])

def _cuda_version(text):
    amount = _version(text)
    if not amount.error and amount.value // 1000000 >= 100:
        return _error("no release has the major version %d: write it with a dot, as in 12.4" % (amount.value // 1000000))
    return amount

def _cudnn_version(text):
    numbers = _numbers(text, 3)
    if not numbers:
        return _not_an_amount(text, "9.1 or 7000")
    number = numbers[0]
    if "." in text or number < 100:
        return _cuda_version(text)
    base = 1000 if number < 90000 else 10000
    major = number // base
    dotted = "%d.%d" % (major, number % base // 100)
    if major == 0 or (major > 8 and number < 90000):
        return _error("no cuDNN release has the number %d: write it with a dot, as in %s" % (number, dotted if major else "9.1"))
    return _amount(str(number), _version("%s.%d" % (dotted, number % 100)).value)

PARSERS = {
    "bytes": _bytes,
    "capability": _capability,
    "count": _count,
    "cuda_version": _cuda_version,
    "cudnn_version": _cudnn_version,
    "version": _version,
}

# The kinds that mean nothing without an amount.
EXAMPLES = {"bytes": ">=16GB", "capability": ">=80", "count": ">=2"}
