name: convdoctor
description: Find the stored records that would get an LLM conversation's next request rejected.
branding:
  icon: activity
  color: green
inputs:
  paths:
    description: The files and folders to scan, one on each line. A line may have wildcards, and ** matches folders at any depth.
    default: "."
  format:
    description: github, sarif, junit, json or text.
    default: github
  output:
    description: A file to write the report to.
    default: ""
  baseline:
    description: A file from `convdoctor scan --write-baseline`. Only new findings then fail.
    default: ""
  args:
    description: Further options of `convdoctor scan`, separated by spaces. Quote a value that has spaces.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.13"
        update-environment: false
    - name: Install convdoctor
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/convdoctor"
        "$PYTHON" -m pip --python "$RUNNER_TEMP/convdoctor" install --quiet "$GITHUB_ACTION_PATH"
    - name: Scan
      shell: bash
      # The inputs go through the environment, so that none of them can become shell code.
      env:
        PATHS: ${{ inputs.paths }}
        FORMAT: ${{ inputs.format }}
        OUTPUT: ${{ inputs.output }}
        BASELINE: ${{ inputs.baseline }}
        ARGS: ${{ inputs.args }}
      run: |
        export PATH="$RUNNER_TEMP/convdoctor/bin:$RUNNER_TEMP/convdoctor/Scripts:$PATH"
        words=(--format "$FORMAT" ${OUTPUT:+--output "$OUTPUT"} ${BASELINE:+--baseline "$BASELINE"})
        # xargs reads quotes as a shell does, but it expands nothing.
        options=$(xargs printf '%s\n' <<<"$ARGS")
        while IFS= read -r word; do
          if [ -n "$word" ]; then words+=("$word"); fi
        done <<<"$options"
        words+=(--)
        while read -r path; do
          if [ -n "$path" ]; then words+=("$path"); fi
        done <<<"${PATHS:-.}"
        convdoctor scan "${words[@]}"
