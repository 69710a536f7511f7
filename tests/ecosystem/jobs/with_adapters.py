"""peft, accelerate and sentence-transformers."""

import accelerate
import peft
import sentence_transformers
import torch
import transformers as hf
from common import integers, normal, seed_weights
from torch import nn


def tiny_llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    return seed_weights(hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_key_value_heads=2, **sizes)))


def job_lora_training_and_merging(folder):
    tokens, results = integers(50, 4, 8), {}
    for name, dora in (("lora", False), ("dora", True)):
        config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM", use_dora=dora)
        model = seed_weights(peft.get_peft_model(tiny_llama(), config), only="lora_A")
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        for _ in range(5):
            losses.append(model(tokens, labels=tokens).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < losses[0]
        model.save_pretrained(folder / name)
        merged = peft.PeftModel.from_pretrained(tiny_llama(), folder / name).merge_and_unload()
        results[name] = [losses, model.get_nb_trainable_parameters(), merged.state_dict(), merged(tokens).logits]
    return results


def network():
    return seed_weights(nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2)))


def job_accelerator_training_and_state(folder):
    accelerator, model = accelerate.Accelerator(gradient_accumulation_steps=2), network()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(normal(16, 6), normal(16, 2, seed=1)), 4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)

    def epoch():
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loss := nn.functional.mse_loss(model(x), y))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step(), schedule.step(), optimizer.zero_grad()
            yield accelerator.gather(loss.detach())

    first = list(epoch())
    accelerator.save_state(folder)
    second = list(epoch())
    accelerator.load_state(folder)
    return [first, second, list(epoch()), model.state_dict()]


def job_empty_weights_and_offloading(folder):
    tokens = integers(50, 2, 5)
    tiny_llama().save_pretrained(folder / "model")
    with accelerate.init_empty_weights():
        empty = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(folder / "model"))
    devices = {str(parameter.device) for parameter in empty.parameters()}
    places = {"model": "cpu", "lm_head": "disk"}
    model = accelerate.load_checkpoint_and_dispatch(
        empty, str(folder / "model"), places, offload_folder=folder / "disk"
    )
    return [sorted(devices), model(tokens).logits]


def job_sentence_encoding(folder):
    model = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    sentences = ["A cat sleeps.", "The kitten is having a nap in the sun.", "Interest rates rose again."]
    vectors = model.encode(sentences, batch_size=2, convert_to_tensor=True)
    hits = sentence_transformers.util.semantic_search(vectors[:1], vectors, top_k=2)
    return [vectors, model.encode(sentences[0]), model.similarity(vectors, vectors), hits]
