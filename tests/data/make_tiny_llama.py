"""Writes tiny-llama/, a random Llama model with a byte-level BPE tokenizer.

Needs torch, transformers and tokenizers. Run make_logit_goldens.py after it.
"""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

HERE = Path(__file__).parent
FOLDER = HERE / "tiny-llama"
VOCABULARY_SIZE = 512
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

# The deviation of each projection's output, for an input of deviation 1. With the usual small
# weights attention is uniform and adds little, so a wrong position or block would go unnoticed.
# These give scores a deviation of 1.5 * 1.5, and let attention outweigh the token's own embedding.
GAINS = {"q_proj": 1.5, "k_proj": 1.5, "o_proj": 2.0, "lm_head": 3.0}


def save_tokenizer() -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([(HERE / "logits/text.txt").read_text("utf-8")], trainer)
    assert tokenizer.get_vocab_size() == VOCABULARY_SIZE
    tokenizer.save(str(FOLDER / "tokenizer.json"))


def save_model() -> None:
    config = LlamaConfig(
        vocab_size=VOCABULARY_SIZE,
        hidden_size=128,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=2048,
        rms_norm_eps=1e-5,
        bos_token_id=None,
        eos_token_id=0,
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        part = name.split(".")[-2]
        if weight.dim() == 1:
            weight.uniform_(0.5, 1.5)
        elif part == "embed_tokens":
            weight.normal_(0, 1)
        else:
            weight.normal_(0, GAINS.get(part, 1.0) / weight.shape[1] ** 0.5)
    model.generation_config.eos_token_id = [0, 2]
    model.to(torch.bfloat16).save_pretrained(FOLDER)


if __name__ == "__main__":
    save_model()
    save_tokenizer()
