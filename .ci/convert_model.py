"""Downloads a SmolLM2 model and writes it as llama.cpp reads it: convert_model.py NAME FILE

llama.cpp's own converter needs PyTorch, which is several times the size of everything else here.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

# The model's own template has no place for tools. This one writes them as Hermes does.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {{ tools | tojson }}
To use one, answer <tool_call>{"name": NAME, "arguments": ARGUMENTS}</tool_call><|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def describe_network(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer, tokenizer, config):
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if each in added else gguf.TokenType.NORMAL for each in tokens]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(each) if isinstance(each, list) else each for each in merges])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)


def add_weights(writer, weights, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in weights.items():
        tensor = stored.astype(numpy.float16 if stored.ndim > 1 else numpy.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Each head's two halves are interleaved, since llama.cpp rotates neighbouring rows.
            rows = numpy.arange(len(tensor)).reshape(-1, 2, head_size // 2)
            tensor = tensor[rows.transpose(0, 2, 1).ravel()]
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)


def main(model, output):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(model, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(output, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer, tokenizer, config)
    add_weights(writer, load_file(hf_hub_download(model, "model.safetensors")), config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
