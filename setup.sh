#!/bin/sh
# Makes .venv beside this script and installs BioPROF into it, unless that is done. Usage: setup.sh [EXTRAS]
set -eu
cd "$(dirname "$0")"
stamp=".venv/installed-${1:-base}"
cmp -s pyproject.toml "$stamp" && exit
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv ||
    { echo "BioPROF needs Python 3.11 to 3.14 with venv; on Debian, apt install python3-venv" >&2; exit 1; }
.venv/bin/pip install --quiet --upgrade pip >&2
.venv/bin/pip install --editable ".${1:+[$1]}" >&2
cp pyproject.toml "$stamp"
