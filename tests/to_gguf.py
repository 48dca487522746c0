"""Downloads a small Llama-style model with bf16 weights, and writes it as GGUF. Usage: to_gguf.py MODEL FILE"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

folder = Path(snapshot_download(sys.argv[1], allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
config = json.loads((folder / "config.json").read_text())
heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]

writer = gguf.GGUFWriter(sys.argv[2], "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(shared_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_dimension_count(config["hidden_size"] // heads)

tokenizer = json.loads((folder / "tokenizer.json").read_text())
vocabulary = tokenizer["model"]["vocab"]
special = {token["id"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types(
    [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocabulary))]
)
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

raw = (folder / "model.safetensors").read_bytes()
start = 8 + struct.unpack("<Q", raw[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, about in json.loads(raw[8:start]).items():
    if name == "__metadata__":
        continue
    assert about["dtype"] == "BF16"
    low, high = about["data_offsets"]
    halves = np.frombuffer(raw[start + low : start + high], "<u2")
    tensor = (halves.astype("<u4") << 16).view("<f4").reshape(about["shape"])
    # llama.cpp pairs the rotary dimensions in another order.
    if count := heads if "q_proj" in name else shared_heads if "k_proj" in name else 0:
        tensor = tensor.reshape(count, 2, tensor.shape[0] // count // 2, -1).swapaxes(1, 2).reshape(tensor.shape)
    writer.add_tensor(
        names.get_name(name, try_suffixes=(".weight",)), tensor.astype("<f2") if tensor.ndim > 1 else tensor
    )

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
