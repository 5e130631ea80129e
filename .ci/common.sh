# Shared by the CI scripts, which run from the repository's root.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$scratch/output

step() { printf '\n== %(%T)T %s\n' -1 "$1"; }

fail() {
    printf 'FAILED: %s\n' "$1" >&2
    exit 1
}

# These two run a command, and keep what it prints for `expect_output`.
expect_success() { "$@" 2>&1 | tee "$output" || { tail -n 100 "$output" >&2; fail "$*"; }; }

expect_failure() {
    if "$@" </dev/null >"$output" 2>&1; then
        cat "$output"
        fail "should have failed: $*"
    fi
}

expect_output() { grep -qE -- "$1" "$output" || { cat "$output"; fail "no line matches: $1"; }; }
