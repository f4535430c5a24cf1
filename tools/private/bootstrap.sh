# Installs pinned tools into a cache outside the checkout. Sourced by tools/bazel, tools/lint and tools/python.

ROOT=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
PINS=$ROOT/tools/pins
CACHE=$(realpath -m "${DEVTEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/devtest}")
QUIETLY=(--quiet --quiet --disable-pip-version-check)

die() {
  echo "devtest: $*" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

# folder_for NAME PINS_FILE: where NAME lives. Other pins give another folder.
folder_for() {
  local digest
  digest=$(sha256sum <"$2")
  echo "$CACHE/$1-${digest:0:12}"
}

# is_installed FOLDER: the marker links to a file of the installation, so it also
# goes stale when that file does (a venv whose Python was removed).
is_installed() { [[ -e $1/.installed ]]; }

# provide FOLDER PROOF INSTALLER [ARG...]: runs `INSTALLER FOLDER ARG...` unless it has finished before.
provide() {
  local folder=$1 proof=$2 installer=$3
  shift 3
  is_installed "$folder" && return
  have flock || die "flock is missing: install util-linux."
  mkdir -p "$CACHE" || die "cannot write to $CACHE: set DEVTEST_CACHE to another folder."
  # A subshell, so that Bazel's server does not inherit the lock.
  (
    if ! flock --nonblock 9; then
      echo "devtest: waiting for another process to install ${folder##*/}" >&2
      flock 9
    fi
    is_installed "$folder" && exit
    echo "devtest: installing ${folder##*/} into $CACHE" >&2
    rm -rf "$folder"
    "$installer" "$folder" "$@" >&2 </dev/null ||
      die "could not install ${folder##*/}: fix the error above and run this again."
    ln -s "$proof" "$folder/.installed"
  ) 9>"$folder.lock" || exit
}

find_conda() {
  local name
  for name in micromamba mamba conda; do
    have "$name" && echo "$name" && return
  done
  # An activated conda is often a shell function, which a script does not inherit.
  [[ -x ${MAMBA_EXE:-} ]] && echo "$MAMBA_EXE" && return
  [[ -x ${CONDA_EXE:-} ]] && echo "$CONDA_EXE"
}

# install_conda FOLDER SPEC...
install_conda() {
  local conda
  conda=$(find_conda) || die "installing ${*:2} needs micromamba, mamba or conda: see https://mamba.readthedocs.io."
  "$conda" create --yes --prefix "$1" --quiet --override-channels --channel conda-forge "${@:2}"
}

# install_venv FOLDER PINS_FILE
install_venv() {
  local python
  for python in ${DEVTEST_PYTHON:+"$DEVTEST_PYTHON"} python3 python3.{11..14} ""; do
    [[ -n $python ]] || die "Python 3.11 or later is missing: install it (apt install python3 python3-venv)."
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv "$1" || die "$python cannot make a venv: install its venv module (apt install python3-venv)."
  "$1/bin/python" -m pip install "${QUIETLY[@]}" --requirement "$2"
}

# install_wheels FOLDER PINS_FILE: wheels that hold a toolchain, unpacked with no venv.
install_wheels() {
  install_venv "$1/pip" /dev/null && "$1/pip/bin/python" -m pip install "${QUIETLY[@]}" --target "$1" --requirement "$2"
}

# Exports DEVTEST_PYTHON: the user's own interpreter, or the pinned one.
provide_python() {
  if [[ -n ${DEVTEST_PYTHON:-} ]]; then
    local found
    found=$(command -v "$DEVTEST_PYTHON") && [[ -f $found && -x $found ]] ||
      die "DEVTEST_PYTHON=$DEVTEST_PYTHON is not a program: name a Python that has torch, or unset it."
    DEVTEST_PYTHON=$(realpath --no-symlinks "$found")
  else
    local venv
    venv=$(folder_for python "$PINS/python.txt")
    provide "$venv" bin/python install_venv "$PINS/python.txt"
    DEVTEST_PYTHON=$venv/bin/python
  fi
  export DEVTEST_PYTHON
}
