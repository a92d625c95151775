#!/bin/sh
# Usage: create_environment.sh DIRECTORY VERSION INTERPRETER...
#
# Keeps the virtual environment in DIRECTORY if it is valid. Otherwise replaces it with an empty
# one, created by the first INTERPRETER that is Python VERSION.
set -eu
directory=$1 version=$2
shift 2

# Prints the base executable, since an interpreter may belong to the environment being replaced.
find_base_executable() {
    PYENV_VERSION=$version "$1" -I -c "
import sys, $2
assert '%d.%d' % sys.version_info[:2] == '$version'
print(sys._base_executable)" 2>/dev/null
}

# The Makefile lists the absolute path of each installed package and script in .ready. A moved or
# copied environment is invalid, because its scripts and its editable install use the old paths.
validate_environment() {
    find_base_executable "$directory/bin/python" pip >/dev/null || return 1
    [ -f "$directory/.ready" ] || return 0
    prefix=$(cd "$directory" && pwd -P)
    while IFS= read -r path; do
        case $path in "$prefix"/*) [ -e "$path" ] || return 1 ;; *) return 1 ;; esac
    done <"$directory/.ready"
}

validate_environment && exit
for interpreter in "$@"; do
    if executable=$(find_base_executable "$interpreter" ensurepip); then
        [ ! -e "$directory" ] || echo "Rebuilding $directory: it is not a valid Python $version environment."
        rm -rf "$directory"
        exec "$executable" -m venv "$directory"
    fi
done
cat >&2 <<END
mrpei requires Python $version with the venv module, and none of these provides it: $*.
Install it from https://www.python.org/downloads/ or with one of:
    uv python install $version
    pyenv install $version
    apt install python$version-venv
If it is installed but not on the PATH, run: make PYTHON=/path/to/python$version
END
exit 1
