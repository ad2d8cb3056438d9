# ./dev demo
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

demo_checkpoint=HuggingFaceTB/SmolLM2-135M-Instruct

show() {
    say "ggufkit $*"
    "$GGUFKIT" "$@"
}

hub_is_reachable() {
    python3 -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=20)' \
        "${HF_ENDPOINT:-https://huggingface.co}/$demo_checkpoint/resolve/main/config.json" 2>/dev/null
}

# The build makes the libllama module only if llama.cpp is there first. Without conda-forge's, it is built from source.
need_llama() {
    ! have micromamba || need_peer
    [[ ! -x $peer/bin/llama-quantize ]] || return 0
    need_packages ca-certificates python3 python3-venv
    set +e # an `if` around the subshell would keep it from stopping at its first failure
    (
        set -e
        [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
        need_current
    )
    local status=$?
    set -e
    if ((status == 0)); then
        peer=$current
    else
        warn "could not build llama.cpp, so no model can be run: eval, calibrate and --calibration need it"
    fi
}

ask_question() {
    local question="What is the capital of France?"
    [[ -x $peer/bin/llama-completion ]] || return 0
    say "Asking llama.cpp: $question"
    "$peer/bin/llama-completion" -m "$1" -p "$question" -cnv -st -n 24 --temp 0 -c 256 -ngl 0 --no-display-prompt \
        </dev/null 2>/dev/null
}

generate_model() {
    local python=$venv/bin/python
    if ! "$python" -c 'import numpy' 2>/dev/null; then
        need_packages python3-numpy
        python=/usr/bin/python3
    fi
    say "Generating a Llama model with random weights"
    "$python" -m support "$@" --width 1024 --ffn 2816 --layers 4 --vocab 8000 --group 4
}

run_demo() {
    local model=${1:-} type=${2:-Q4_K_M} folder=$build/demo imatrix=() output
    (($# <= 2)) || die "demo takes a model and a type at most"
    need_packages "${build_packages[@]}"
    need_llama
    compile
    mkdir -p "$folder"
    if [[ -z $model ]] && hub_is_reachable; then
        output=$folder/smollm2-$type.gguf
        show convert "hf://$demo_checkpoint" "$output" "$type" --force
        show check "$output" --deep
        ask_question "$output"
        echo "The model is $output, and the command is $GGUFKIT."
        return
    elif [[ -z $model ]]; then
        warn "the Hugging Face hub does not answer, so the demo goes on without it"
        model=$folder/random-f16.gguf
        imatrix=(--imatrix "$folder/random-imatrix.gguf")
        generate_model "$model" "${imatrix[@]}"
    fi
    output=$folder/$(basename "$model" .gguf)-$type.gguf
    show quantize "$model" "$output" "$type" "${imatrix[@]}" --force
    show inspect "$output" | sed '/^Key /,$d'
    echo "The model is $output, and the command is $GGUFKIT."
}
