#!/bin/sh
# Installs the frameworks that need an environment of their own into FOLDER, and prints the variables that name them:
#     eval "$(tests/hosts/frameworks/install.sh FOLDER)"
# The large ones take minutes and two gigabytes, so they are installed only with `all` as a second argument.
# What is there already, at these versions, is kept.
set -eu
mkdir -p "${1:?usage: install.sh FOLDER [all]}"
folder=$(cd "$1" && pwd)

from_npm() {
    npm install --prefix "$target" --ignore-scripts --legacy-peer-deps --no-audit --no-fund --loglevel=error "$@"
}

from_pypi() {
    python3 -m venv --without-pip "$target"
    python3 -m pip --python "$target/bin/python" install --quiet --no-compile --disable-pip-version-check "$@"
}

# Less the libraries for local models and documents, which a chat does not need.
without_local_models() {
    from_pypi --no-deps "$@"
    sed -n '/extra ==/d; s/^Requires-Dist: //p' "$target"/lib/*/site-packages/open_webui-*.dist-info/METADATA |
        grep -Ev '^(accelerate|einops|faster-whisper|onnx|opencv|pandas|pyarrow|rapidocr|sentence|transformers)' \
            >"$target/requirements.txt"
    from_pypi --no-warn-conflicts -r "$target/requirements.txt"
}

# provide VARIABLE NAME INSTALLER PACKAGE...
provide() {
    variable=$1 target=$folder/$2
    shift 2
    if [ "$(cat "$target/installed" 2>/dev/null)" != "$*" ]; then
        mkdir -p "$target"
        "$@" >&2
        echo "$*" >"$target/installed"
    fi
    echo "export $variable='$target'"
}

provide LANGCHAIN_JS_DIR langchain-js from_npm @langchain/community@1.1.29 @langchain/core@1.5.1 \
    @langchain/classic@1.0.50 @langchain/openai@1.6.0 @langchain/anthropic@1.6.6 pg@8
provide VERCEL_AI_DIR vercel-ai from_npm ai@7.1.21 zod@4.6.7 \
    @ai-sdk/anthropic@4.0.129 @ai-sdk/openai@4.0.145 @ai-sdk/google@4.0.137 @ai-sdk/amazon-bedrock@5.0.152
provide GOOGLE_ADK_DIR google-adk from_pypi google-adk==2.17.1 \
    anthropic==2.25.0 sqlalchemy==2.1.10 greenlet==3.5.6 asyncpg==0.32.0
provide STRANDS_DIR strands from_pypi strands-agents==1.72.0 anthropic==2.25.0 openai==3.77.0 google-genai==3.12.0
if [ -n "${2:-}" ]; then
    provide LANGCHAIN_DIR langchain from_pypi langchain==1.7.1 langchain-community==0.4.2 \
        langgraph==1.3.6 langgraph-checkpoint-sqlite==3.1.2 langchain-core==1.9.8 langchain-openai==1.8.11 \
        langchain-anthropic==1.9.3 langchain-aws==1.10.6 langchain-google-genai==4.6.0 greenlet==3.5.6
    provide PYDANTIC_AI_DIR pydantic-ai from_pypi 'pydantic-ai-slim[openai,anthropic,google,bedrock]==2.82.0'
    provide OPENAI_AGENTS_DIR openai-agents from_pypi openai-agents==0.28.0 litellm==1.115.1
    provide AGNO_DIR agno from_pypi agno==3.1.10 \
        anthropic==2.25.0 openai==3.77.0 sqlalchemy==2.1.10 greenlet==3.5.6 'psycopg[binary]==3.3.11'
    provide AGENT_FRAMEWORK_DIR agent-framework from_pypi agent-framework-core==1.26.0 \
        agent-framework-openai==1.18.2 agent-framework-anthropic==1.0.0b261112
    # The clients of these two fail with version 2 of Anthropic's SDK.
    provide LLAMAINDEX_DIR llamaindex from_pypi llama-index-core==0.14.26 \
        llama-index-llms-openai==0.9.1 llama-index-llms-anthropic==0.12.3 anthropic==0.87.0 asyncpg==0.32.0
    provide AUTOGEN_DIR autogen from_pypi autogen-agentchat==0.7.5 'autogen-ext[openai]==0.7.5' anthropic==0.87.0
    provide MASTRA_DIR mastra from_npm @mastra/core@1.85.0 @mastra/memory@1.41.2 @mastra/libsql@1.31.1 zod@4.6.7 \
        @ai-sdk/anthropic@4.0.129 @ai-sdk/openai@4.0.145 @ai-sdk/google@4.0.137
    provide CONTINUE_CLI_DIR continue-cli from_npm @continuedev/cli@1.5.47
    provide NANOBOT_DIR nanobot from_pypi nanobot-ai==0.5.0
    provide LLM_DIR llm from_pypi llm==0.36
    provide GPTME_DIR gptme from_pypi gptme==0.35.1
    provide OPEN_WEBUI_DIR open-webui without_local_models open-webui==0.12.4
fi
