#!/bin/sh
# Sets BioPROF up and starts the daemon. Unless it is given a source, it watches ./recordings.
set -eu
home=$(dirname "$0")
"$home/setup.sh"
if [ $# -eq 0 ]; then
    mkdir -p recordings
    set -- --watch recordings
fi
exec "$home/.venv/bin/bioprof-daemon" --else-watch recordings "$@"
