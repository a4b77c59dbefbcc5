"""The allow-list: the only words that pass from a conversation into a reproduction. All belong to providers' APIs."""

from __future__ import annotations

import re

from convdoctor.dialects.known_types import PASSED_ON


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BLOCKS = frozenset().union(*PASSED_ON.values())

SETTINGS = _words("""
    messages input contents system instructions systemInstruction system_instruction tools toolConfig tool_choice
    thinking reasoning reasoning_effort max_tokens max_output_tokens max_completion_tokens store include
    previous_response_id conversation generationConfig inferenceConfig additionalModelRequestFields cache_control
""")
"""Top-level keys. Any other is left out."""

KEYS = SETTINGS | _BLOCKS | _words("""
    role type content parts text id name call_id tool_call_id tool_use_id toolUseId tool_name tool_calls function
    function_call arguments args output response json is_error status summary signature data redactedContent
    encrypted_content reasoning_content reasoning_details reasoningContent reasoningText thought extra_content google
    source media_type mime_type mimeType format bytes url uri image_url detail file_data file_id file_url filename
    fileData file_uri fileUri inlineData inline_data s3Location title context citations annotations caller action
    toolUse toolResult toolSpec functionCall functionResponse function_response functionDeclarations description
    function_declarations input_schema inputSchema parameters strict budget_tokens effort maxTokens maxOutputTokens
    thinkingConfig thinkingBudget ttl index partial_json parsed_output prefix phase namespace defer_loading custom
    tool_references
""")  # fmt: skip

LABEL_KEYS = _words("role type status format detail ttl effort reasoning_effort tool_choice include phase")
LABELS = _BLOCKS | _words("""
    user assistant system developer tool model function text input_text output_text summary_text reasoning_text
    input_image input_file image_url tool_use tool_result server_tool_use thinking redacted_thinking reasoning message
    function_call function_call_output custom custom_tool_call custom_tool_call_output local_shell_call shell_call
    local_shell_call_output shell_call_output apply_patch_call apply_patch_call_output computer_call
    computer_call_output computer_screenshot web_search_tool_result web_search_result web_fetch_tool_result
    code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result
    tool_search_tool_result tool_search_tool_search_result base64 url content ephemeral default direct search object
    enabled disabled adaptive auto any none required minimal low medium high 5m 1h commentary final_answer
    completed incomplete in_progress failed success error reasoning.encrypted_content reasoning.encrypted
    reasoning.text reasoning.summary png jpeg gif webp bmp pdf csv doc docx xls xlsx html txt md mp3 wav mp4
""")  # fmt: skip

MEDIA_TYPE_KEYS = _words("media_type mime_type mimeType")
MEDIA_TYPES = _words("""
    image/png image/jpeg image/jpg image/gif image/webp image/bmp image/tiff image/x-icon image/avif image/heic
    image/svg+xml application/pdf application/json application/zip application/octet-stream text/plain text/csv
    text/html text/markdown audio/mpeg audio/wav video/mp4
""")
BINARY_KEYS = _words("data bytes file_data")
URL_KEYS = _words("url uri image_url file_url file_uri fileUri")
SIGNATURE_KEYS = _words("signature thoughtSignature thought_signature encrypted_content redactedContent")
ID_KEYS = _words("id call_id tool_call_id tool_use_id toolUseId file_id previous_response_id conversation")
NAME_KEYS = _words("name tool_name namespace filename title")
FREE_KEYS = _words("input args arguments response json input_schema inputSchema parameters")
"""An object under one of these belongs to the user or a tool, keys and all."""
NUMBER_KEYS = _words("""
    max_tokens max_output_tokens max_completion_tokens maxTokens maxOutputTokens budget_tokens thinkingBudget index
""")

ID_PREFIX = re.compile(
    r"(toolu_(bdrk_|vrtx_)?|(srvtoolu|mcptoolu|tooluse|call|fc|fco|rs|msg|resp|conv|ws|ctc|ctco|item|file)_"
    r"|file-|functions\.|chatcmpl-tool-)?"
)

MODEL_WORDS = _words("""
    claude opus sonnet haiku anthropic gpt chatgpt codex oss o mini nano pro max turbo chat gemini flash lite preview
    mistral mixtral ministral codestral devstral magistral pixtral voxtral open large medium small latest deepseek
    reasoner kimi moonshot moonshotai qwen coder gemma llama meta maverick scout nova amazon glm command cohere grok
    minimax instruct it vision vl gguf openai google us eu apac global v r k m b a
""")

ERROR_WORDS = _words("""
    a s t u x s3uri len d800 dbff dc00 dfff 不能为空
    about above accept accepted accepts access accessible account adjust after again against allowed already also an
    and any api appear are argument array assistants at attribute authentication automatically available azure bad be
    because been before begin below beta between body boolean bot both buffer but by calling can cannot certain char
    character check client code codec codes column compact completion compress compression confirm conflict constraint
    contain contained contains could crawled created current dashes decimal decode decrease defined delimiter denied
    deployment deprecated deserialize detected dict dictionary did disabled do does doesn domain don double due during
    each edit either element enabled enclosed encode encoding end ensure entity enum escape essages example exceeded
    exceeding except exception exhausted exist existent expected expecting expired expression extra failed failure
    false fault field files following for forbidden format found from fter gateway generate generation got gpt had has
    have he here hinking his however http https huge identifier if illegal in including incorrect info input instead
    integer internal into is isn issing issue issued it its jinja jpg latest least length less levels limits line list
    literal llama loc malformed mapping matches may meet member metadata method might min minimum mismatch misplaced
    missing mistral mode more msg must next nly no none nor not null number object occurred of on only operation
    option optional or other ou overloaded param parameter params parse parsing patches pattern per permitted please
    position preceding present previous processing produces property provide provided provider put quotes rate raw
    reached reason received record reduce reformat regular rejected request requested required requires resize
    resource responding response restrictions resulted retry returned robots rpc rule run satisfied satisfy schema sdk
    see sequence server service should specified start starting state string structured submit supplied support
    supported sure syntax target temperature template than that the there these this those to too transform true try
    type unable unauthorized undefined underscores unexpected unknown unmodified unprocessable unrecognized
    unsupported unterminated upstream usage use used using utf valid validation value values version vertex wait was
    were when where which while will with within without wrong you your
""")
"""Words of providers' errors, beside those in the rules' patterns."""
