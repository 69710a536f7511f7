import contextlib
import importlib

import numpy as np
import torch
import transformers as hf
from common import integers, seed_weights, tolerance

GPT = "distilbert/distilgpt2"


def tiny_gpt():
    drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = hf.GPT2Config(
        vocab_size=50, n_positions=32, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0, **drops
    )
    return seed_weights(hf.GPT2LMHeadModel(config))


def job_from_pretrained_and_generate(folder):
    tokenizer, model = hf.AutoTokenizer.from_pretrained(GPT), hf.AutoModelForCausalLM.from_pretrained(GPT)
    prompt = tokenizer("The meaning of life is", return_tensors="pt")
    generate = lambda **options: model.generate(**prompt, max_new_tokens=8, **options)
    samples = []
    for seed in (1, 1, 2):
        hf.set_seed(seed)
        samples.append(generate(do_sample=True, top_k=20, top_p=0.95, temperature=1.5))
    # The frameworks draw different tokens, but each must be among the likeliest twenty.
    likeliest = model(samples[0]).logits[0, 4:-1].topk(20).indices
    return {
        "logits": model(**prompt).logits,
        "greedy": generate(do_sample=False, repetition_penalty=1.3),
        "beams": generate(num_beams=3, num_return_sequences=2, no_repeat_ngram_size=2),
        "sampled from one": generate(do_sample=True, top_k=1),
        "sampled": [
            (likeliest == samples[0][0, 5:, None]).any(1),
            samples[0].equal(samples[1]),
            samples[0].equal(samples[2]),
        ],
    }


def job_save_pretrained(folder):
    model, tokens, results = tiny_gpt().eval(), integers(50, 2, 7), {}
    model.save_pretrained(folder / "whole")
    model.save_pretrained(folder / "shards", max_shard_size="10KB")
    for name in ("whole", "shards"):
        loaded = hf.AutoModelForCausalLM.from_pretrained(folder / name)
        tied = loaded.lm_head.weight is loaded.transformer.wte.weight
        results[name] = [loaded(tokens).logits, tied, sorted(path.name for path in (folder / name).iterdir())]
    halved = hf.AutoModelForCausalLM.from_pretrained(folder / "whole", dtype="bfloat16")
    results["halved"] = [str(halved.dtype), halved.state_dict()]
    results["files"] = [(folder / "whole" / name).read_bytes() for name in ("config.json", "model.safetensors")]
    return results


def job_a_new_head_leaves_loaded_weights_alone(folder):
    config = hf.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    seed_weights(hf.BertModel(config)).save_pretrained(folder)
    model = hf.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=64)
    return [model.bert.state_dict(), model.classifier.bias, 0.015 < model.classifier.weight.std().item() < 0.025]


def job_pipelines(folder):
    classify = hf.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    write = hf.pipeline("text-generation", GPT)
    return [
        classify(["What a lovely day.", "The soup was cold, and so was the waiter."], batch_size=2),
        write("Once upon a time", max_new_tokens=5, do_sample=False),
    ]


@tolerance(1e-3)
def job_whisper(folder):
    processor = hf.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    time = np.arange(16000) / 16000
    sound = np.sin(2 * np.pi * 220 * time * (1 + time)) + 0.1 * np.random.default_rng(0).standard_normal(16000)
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    output = model.generate(features, max_new_tokens=5, language="en", return_dict_in_generate=True, output_logits=True)
    return [features, output.sequences, output.logits]


class InOrder(hf.Trainer):
    def _get_train_sampler(self, *args, **kwargs):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def job_trainer_with_checkpoints(folder):
    data = [{"input_ids": row, "labels": row} for row in integers(50, 16, 8)]

    def train(kind, name, resume=None):
        arguments = hf.TrainingArguments(
            folder / name, per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=6, save_steps=3,
            logging_steps=1, learning_rate=1e-2, adam_epsilon=1e-4, weight_decay=0.1, warmup_steps=1, report_to=[],
            disable_tqdm=True,
        )  # fmt: skip
        trainer = kind(tiny_gpt(), arguments, train_dataset=data, eval_dataset=data)
        trainer.train(resume and str(folder / resume / "checkpoint-3"))
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return losses, trainer.evaluate()["eval_loss"], trainer.model.state_dict()

    shuffled, resumed = train(hf.Trainer, "shuffled")[2], train(hf.Trainer, "shuffled again", "shuffled")[2]
    return {
        "straight": train(InOrder, "straight"),
        "resumed": train(InOrder, "resumed", "straight"),
        "a shuffled run resumes exactly": all(shuffled[name].equal(resumed[name]) for name in shuffled),
        "checkpoint": sorted(path.name for path in (folder / "straight" / "checkpoint-3").iterdir()),
    }


@contextlib.contextmanager
def on_backend(name):
    """Selects one of our backends, for the threads that load weights too. PyTorch is the reference for each."""
    if "minitorch" not in torch.__version__:
        yield
        return
    frozen = name == "first release" and importlib.import_module("tests.release.first.numpy_backend").NumpyBackend()
    before = torch.get_backend()
    torch.set_backend(frozen or name)
    try:
        yield
    finally:
        torch.set_backend(before)


def job_the_same_tokens_on_every_backend(folder):
    prompt, results = hf.AutoTokenizer.from_pretrained(GPT)("The meaning of life is").input_ids, {}
    for name in ("cpu", "numpy", "first release", "cuda-emulated"):
        with on_backend(name):
            models = {"tiny": (tiny_gpt().eval(), [3, 14, 15])}
            if name != "cuda-emulated":
                models["pretrained"] = hf.AutoModelForCausalLM.from_pretrained(GPT), prompt
            for size, (model, tokens) in models.items():
                if "minitorch" in torch.__version__:
                    assert all(parameter._backend is torch.get_backend() for parameter in model.parameters())
                output = model.generate(torch.tensor([tokens]), max_new_tokens=4, repetition_penalty=2.0)
                results[name, size] = output.tolist()
    return results
