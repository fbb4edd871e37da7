"""A real llama.cpp server with SmolLM2-135M-Instruct, which is downloaded and converted once."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import httpx

from tests.world.host import free_port

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "talaria-tests"
TEMPLATE = Path(__file__).with_name("tools.jinja")  # the model's own has no place for tools
WINDOW = 8192


@contextlib.contextmanager
def serving(log):
    """Yields the base URL."""
    assert shutil.which("llama-server"), "Install llama.cpp, and put llama-server and llama-quantize on PATH."
    port = free_port()
    command = ["llama-server", "-m", _model_file(), "--host", "127.0.0.1", "--port", str(port), "-c", str(WINDOW)]
    command += ["-t", "1", "-np", "1", "--temp", "0", "--jinja", "--chat-template-file", TEMPLATE]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while not _is_ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_ready(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


def _model_file():
    done = CACHE / "smollm2-135m-q8.gguf"
    if not done.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        whole, quantised = done.with_suffix(".f16"), done.with_suffix(".new")
        _convert(whole)
        subprocess.run(["llama-quantize", whole, quantised, "Q8_0"], check=True, capture_output=True)
        whole.unlink()
        quantised.replace(done)
    return done


def _convert(target):
    """llama.cpp's own converter needs PyTorch."""
    import gguf
    from huggingface_hub import hf_hub_download

    def fetch(name):
        return Path(hf_hub_download(REPOSITORY, name)).read_bytes()

    config, writer = json.loads(fetch("config.json")), gguf.GGUFWriter(target, "llama")
    writer.add_context_length(WINDOW)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, json.loads(fetch("tokenizer.json")), config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(fetch("model.safetensors"), config):
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, tokenizer, config):
    from gguf import TokenType

    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(safetensors, config):
    import numpy

    data_start = 8 + int.from_bytes(safetensors[:8], "little")
    index, data = json.loads(safetensors[8:data_start]), memoryview(safetensors)[data_start:]
    index.pop("__metadata__", None)
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in index.items():
        bfloat16 = numpy.frombuffer(data[slice(*entry["data_offsets"])], "<u2")
        tensor = (bfloat16.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, not the two halves
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        yield name, tensor.astype("<f2") if tensor.ndim > 1 else tensor
