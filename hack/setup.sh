# Sourced by the scripts beside it. Leaves the shell in the checkout, with .venv first on the PATH.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE # without cached bytecode each start of a server takes seconds
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# install_python GROUP...: Harrow and dependency groups of pyproject.toml, into .venv.
install_python() {
  if [ ! -x .venv/bin/uv ]; then
    local python
    for python in python3.11 python3 ""; do
      [ -n "$python" ] || { echo "Harrow needs Python 3.11 or later" >&2 && exit 1; }
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    echo "Creating .venv, and installing uv into it"
    "$python" -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check uv
  fi
  echo "Installing Harrow, and the packages for: $*, into .venv"
  .venv/bin/uv pip install --quiet --compile-bytecode --python .venv --editable . "${@/#/--group=}"
  export PATH=$PWD/.venv/bin:$PATH
}

# install_debian PACKAGE...: those that are missing, if this is root on Debian. Otherwise it only names them.
install_debian() {
  local package missing=()
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  if [ ${#missing[@]} = 0 ]; then
    return
  elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing from Debian: ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  else
    echo "Not root on Debian, so not installing: ${missing[*]}. What needs one that is absent is skipped."
  fi
}
