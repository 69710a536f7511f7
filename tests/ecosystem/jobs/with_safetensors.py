import torch
from common import normal, seed_weights
from safetensors import safe_open
from safetensors import torch as files

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]


def refusal(function, *args):
    try:
        function(*args)
    except (RuntimeError, ValueError) as error:
        return type(error).__name__


def job_tensors(folder):
    tensors = {name: (normal(3, 5).abs() * 9).to(getattr(torch, name)) for name in DTYPES}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "rows": normal(4, 2)[1:3]}
    files.save_file(tensors, path := folder / "all.safetensors", {"format": "pt"})
    loaded, written = files.load_file(path), path.read_bytes()
    loaded["float32"] += 1
    with safe_open(path, "pt") as file:
        parts = [file.metadata(), file.get_tensor("float32"), file.get_slice("int32")[1:, 2:4]]
    return [written, path.read_bytes() == written, loaded, parts, files.load(files.save(tensors))]


def job_shared_memory(folder):
    def tied():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
        model[1].weight = model[0].weight
        return model

    model, fresh, x = seed_weights(tied()), tied(), normal(4, 4)
    files.save_model(model, path := folder / "tied.safetensors")
    report = [sorted(names) for names in files.load_model(fresh, path)]
    # Saving has taken the addresses of the weights, which must go on learning.
    model(torch.tensor([1, 2])).square().sum().backward()
    torch.optim.Adam(model.parameters(), 0.1).step()
    cases = {"a": x, "b": x[1]}, {"a": x[:2], "b": x[2:]}, {"a": x.t()}
    refused = [refusal(files.save_file, case, folder / "case.safetensors") for case in cases]
    return [path.read_bytes(), report, fresh.state_dict(), model.state_dict(), refused]
