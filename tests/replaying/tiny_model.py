"""A one-layer model with random weights, so that llama-server starts. Only its reading of requests is of use.

Run it with a file name to write one. It needs the packages gguf and numpy.
"""

import sys

import gguf
import numpy

WIDTH = 32
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}{{ call.function.name }} {{ call.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_model(path):
    """Its tokens are the 256 bytes, so it needs no tokenizer and can spell anything."""
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL), ("▁", kinds.NORMAL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    writer = gguf.GGUFWriter(str(path), "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_context_length(16384)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_chat_template(CHATML)
    for name, weights in _tensors(len(tokens), end=2).items():
        writer.add_tensor(f"{name}.weight", weights.astype(numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(vocabulary, end):
    random = numpy.random.default_rng(5)
    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_gate", "ffn_down")
    tensors = {f"blk.0.{name}": random.uniform(-0.01, 0.01, (WIDTH, WIDTH)) for name in square}
    tensors |= {name: numpy.ones(WIDTH) for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm")}
    # Random bytes are no UTF-8, which the server cannot answer with. So every token leads to the end of the text.
    tensors["token_embd"] = random.uniform(0.5, 1, (vocabulary, WIDTH))
    tensors["output"] = numpy.zeros((vocabulary, WIDTH))
    tensors["output"][end] = 1
    return tensors


if __name__ == "__main__":
    write_model(sys.argv[1])
