#!/bin/sh
# Installs the real coding agents into FOLDER, at the versions that the tests expect, and prints the variables to set:
#     eval "$(tests/hosts/install_agents.sh FOLDER [NAME...])"
# Without names it installs all of them, which takes several gigabytes. What is there already, at these versions, is kept.
# It needs Linux on x86-64, micromamba and Python 3.11 to 3.13. The tests also need tmux.
set -eu
mkdir -p "${1:?usage: install_agents.sh FOLDER [NAME...]}"
folder=$(cd "$1" && pwd)
shift
wanted=" node $* "
all=$([ $# = 0 ] && echo yes || echo no)
PATH=$folder/node/bin:$PATH

from_conda() {
    micromamba create --quiet --yes --prefix "$target" --channel conda-forge "$@"
}

from_npm() {
    npm install --prefix "$target" --no-audit --no-fund --loglevel=error "$@"
}

from_pypi() {
    python3 -m venv "$target"
    "$target/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

from_pypi_on_python_3_12() {
    from_conda python=3.12 pip
    "$target/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

# provide NAME INSTALLER PACKAGE...
provide() {
    name=$1 target=$folder/$1
    shift
    case $all$wanted in
        yes* | *" $name "*) ;;
        *) return ;;
    esac
    if [ "$(cat "$target/installed" 2>/dev/null)" != "$*" ]; then
        "$@" >&2
        echo "$*" >"$target/installed"
    fi
}

provide node from_conda nodejs=24 ripgrep
provide claude-code-2.0.77 from_npm --ignore-scripts @anthropic-ai/claude-code@2.0.77
provide claude-code-2.1.358 from_npm @anthropic-ai/claude-code@2.1.358
# The newest version changes, so it is never kept.
rm -f "$folder/claude-code-newest/installed" "$folder/codex-newest/installed"
provide codex-newest from_npm --ignore-scripts @openai/codex@latest
provide claude-code-newest from_npm @anthropic-ai/claude-code@latest
provide cline from_npm --ignore-scripts cline@3.0.76
provide codex-0.80.0 from_npm --ignore-scripts @openai/codex@0.80.0
provide codex-0.177.3 from_npm --ignore-scripts @openai/codex@0.177.3
provide copilot-cli from_npm --ignore-scripts @github/copilot@1.0.102
provide crush from_conda crush=0.46.1
provide gemini from_npm --ignore-scripts @google/gemini-cli@0.72.0
provide goose from_npm --ignore-scripts @aaif/goose-binary-linux-x64@1.52.0
provide hermes from_pypi hermes-agent==0.19.0
provide kilo-code from_npm --ignore-scripts @kilocode/cli-linux-x64@7.7.9
provide openclaw from_npm --ignore-scripts openclaw@2026.9.6
provide opencode from_npm --ignore-scripts opencode-linux-x64@1.19.5
provide openhands from_pypi_on_python_3_12 openhands==1.16.0
provide pi from_npm --ignore-scripts @mariozechner/pi-coding-agent@0.73.1
provide pinew from_npm --ignore-scripts @earendil-works/pi-coding-agent@1.10.0
provide qwen-code from_npm --ignore-scripts @qwen-code/qwen-code@0.24.4

echo "export HOSTS_DIR='$folder'"
echo "export PATH='$folder/node/bin':\"\$PATH\""
