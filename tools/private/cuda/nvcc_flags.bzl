"""Translates Bazel's compiler flags for nvcc, so that the same ones win in a .cu file as in a .cc file."""

_HOST_FLAGS = {"dbg": ["-g"], "fastbuild": [], "opt": ["-O3", "-DNDEBUG"]}

# nvcc takes only a standard's final name.
_FINAL_NAMES = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}

def _escaped(text, specials):
    return "".join(["\\" + char if char in specials else char for char in text.elems()])

# nvcc splits an option's value at commas and reads its quotes. It then hands it to a shell: a macro in double quotes,
# a host flag bare.
def _macro(flag):
    return _escaped(_escaped(flag, "\\$`"), '\\,"')

def _passed_on(flag):
    return "-Xcompiler=" + _escaped(_escaped(flag, "\\$`\"' ;&|<>()*?#"), '\\,"')

def _joined(flags):
    """`-D NAME` as `-DNAME`."""
    joined = []
    for flag in flags:
        joined.append(joined.pop() + flag if joined[-1:] in (["-D"], ["-U"]) else flag)
    return joined

def _is_macro(flag):
    return flag.startswith(("-D", "-U"))

def _is_standard(flag):
    return flag.startswith(("-std=", "--std="))

def _name_of(macro):
    return macro[2:].partition("=")[0].partition("(")[0]

def nvcc_flags(mode, defines, host_flags, own_flags):
    """The flags of one compilation, but for its architectures, include folders and files.

    Args:
      mode: Bazel's --compilation_mode.
      defines: those of the library and of its dependencies.
      host_flags: --copt, --cxxopt and the rule's `host_copts`, in this order.
      own_flags: the rule's `copts`, which are written for nvcc.

    Returns:
      A list of flags.
    """
    host = _joined(["-fPIC", "-std=c++17"] + _HOST_FLAGS[mode] + ["-D" + each for each in defines] + host_flags)
    own = _joined(own_flags)

    # The standard and the macros must be the same on the host and the device. nvcc would reorder -D and -U.
    year = [flag for flag in host + own if _is_standard(flag) and "++" in flag][-1].partition("++")[2]
    macros = {_name_of(flag): _macro(flag) for flag in host if _is_macro(flag)}
    macros |= {_name_of(flag): flag for flag in own if _is_macro(flag)}
    return (
        (["-G"] if mode == "dbg" else []) +
        ["-std=c++" + _FINAL_NAMES.get(year, year)] +
        macros.values() +
        [_passed_on(flag) for flag in host if not (_is_macro(flag) or _is_standard(flag))] +
        [flag for flag in own if not (_is_macro(flag) or _is_standard(flag))]
    )
