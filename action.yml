name: ggufkit check
description: Check that GGUF models are sound, and that llama.cpp will load them
inputs:
  files:
    description: The models, as paths, globs, URLs or hf:// names, one on each line
    default: "**/*.gguf"
  deep:
    description: Whether to read every weight too
    default: "true"
  strict:
    description: Whether a warning fails the check
    default: "false"
  policy:
    description: A file of your own limits and severities
    default: ""
  sarif:
    description: A file to which the findings are also written, for code scanning
    default: ""
runs:
  using: composite
  steps:
    - name: Check the models
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action/check.sh"'
      env:
        INPUT_FILES: ${{ inputs.files }}
        INPUT_DEEP: ${{ inputs.deep }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_SARIF: ${{ inputs.sarif }}
