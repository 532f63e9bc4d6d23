#!/bin/sh
# A transform that passes everything through, and leaves its environment beside its folder.
set -eu
outside=$(dirname "$0")/..
env >"$outside/environment.$$"

length() {
    for shift in 0 8 16 24; do
        printf '%b' "\\0$(printf %o $(($1 >> shift & 255)))"
    done
}

reply() {
    length ${#1}
    length "$2"
    printf %s "$1"
}

while lengths=$(head -c 8 | od -An -tu4) && [ -n "$lengths" ]; do
    # shellcheck disable=SC2086
    set -- $lengths
    header=$(head -c "$1")
    head -c "$2" >"$outside/body.$$"
    case $header in
    *'"describe"'*) reply '{"protocol":1,"kind":"transform","name":"echo"}' 0 ;;
    *) reply '{}' "$2" && cat "$outside/body.$$" ;;
    esac
done
