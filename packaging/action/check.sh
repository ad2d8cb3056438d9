#!/usr/bin/env bash
# The step of the GitHub Action. It builds ggufkit unless that is on the path, and checks the models.
set -euo pipefail
shopt -s globstar nocaseglob nullglob

if ! command -v ggufkit >/dev/null; then
    export GGUFKIT_BUILD=$RUNNER_TEMP/ggufkit
    "$GITHUB_ACTION_PATH/dev" build -Dcuda=disabled -Dvulkan=disabled -Dtests=disabled -Dman=disabled
    PATH=$GGUFKIT_BUILD/tools:$PATH
fi

options=()
for flag in "deep=$INPUT_DEEP" "strict=$INPUT_STRICT"; do
    case ${flag,,} in
    *=true) options+=("--${flag%%=*}") ;;
    *=false) ;;
    *) echo "The input ${flag%%=*} must be true or false." >&2 && exit 2 ;;
    esac
done
[[ -z $INPUT_POLICY ]] || options+=("--policy=$INPUT_POLICY")

# A line that matches no file stays as it is, so that it is read as a URL or reported as missing.
models=()
while read -r line; do
    line=${line%$'\r'}
    [[ -n $line ]] || continue
    IFS=
    # shellcheck disable=SC2206 # this expands the glob, and the empty IFS keeps a name whole
    matches=($line)
    unset IFS
    models+=("${matches[@]:-$line}")
done <<<"$INPUT_FILES"

if [[ -n $INPUT_SARIF ]]; then # the second run gives the verdict, in words
    mkdir -p -- "$(dirname -- "$INPUT_SARIF")"
    { ggufkit check "${options[@]}" --format sarif -- "${models[@]}" 2>/dev/null || true; } >"$INPUT_SARIF"
fi

# The runner would obey a line of the output that looks like one of its commands, and a file's name can start a line.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
echo "::stop-commands::$token"
trap 'echo "::$token::"' EXIT
ggufkit check "${options[@]}" -- "${models[@]}"
