"""Types of block and item that are passed on unread, and are known not to be a host's call or its result.

Any other type that a dialect does not read is unknown, and may be either. tests/dialects/test_sdk_types.py holds these
lists to the installed SDKs.
"""

from __future__ import annotations

from collections.abc import Mapping

PASSED_ON: Mapping[str, frozenset[str]] = {
    "anthropic": frozenset({
        "image", "document", "search_result", "container_upload", "compaction", "fallback",
        "mcp_tool_use", "mcp_tool_result", "mcp_tool_listing", "tool_addition", "tool_removal",
        "tool_reference", "browser_state",
    }),
    "chat": frozenset({"refusal", "file", "input_audio"}),
    "responses": frozenset({
        "item_reference", "compaction", "compaction_trigger", "additional_tools", "configuration_update",
        "reasoning_deadline", "current_time_reminder", "program", "program_output",
        "file_search_call", "web_search_call", "image_generation_call", "code_interpreter_call",
        "clock_call", "clock_call_output", "tool_search_call", "tool_search_output",
        "video_metadata_call", "video_metadata_call_output", "video_read_call", "video_read_call_output",
        "mcp_list_tools", "mcp_call", "mcp_approval_request", "mcp_approval_response",
    }),
    "gemini": frozenset({
        "executableCode", "executable_code", "codeExecutionResult", "code_execution_result",
        "toolCall", "tool_call", "toolResponse", "tool_response", "thoughtSignature", "thought_signature",
        "audioTranscription", "audio_transcription",
    }),
    "bedrock": frozenset({
        "image", "document", "video", "audio", "cachePoint", "guardContent", "citationsContent", "searchResult",
        "toolAddition", "toolRemoval",
    }),
}  # fmt: skip
