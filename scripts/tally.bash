# Sourced by the scripts that run a list of checks, go on after a failure, and close with a count.
passed=0
failures=()

# check NAME COMMAND...: the command runs in a subshell, and stops at its first failure.
check() {
    local name=$1
    shift
    (
        set -eo pipefail
        "$@"
    )
    # Not as the condition of an `if`, where the shell would ignore `set -e`.
    local status=$?
    if ((status == 0)); then
        echo "ok: $name"
        passed=$((passed + 1))
    else
        echo "FAILED: $name"
        failures+=("$name")
    fi
}

finish() {
    ((${#failures[@]} == 0)) || printf 'failed: %s\n' "${failures[@]}"
    echo "$passed passed, ${#failures[@]} failed"
    exit $((${#failures[@]} > 0))
}
