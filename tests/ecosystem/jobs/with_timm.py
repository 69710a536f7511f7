import timm
import timm.data
import timm.loss
import timm.optim
import timm.scheduler
import timm.utils
import torch
from common import integers, normal, seed_weights, tolerance
from PIL import Image


def job_pretrained(folder):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = transform(Image.fromarray(integers(256, 12, 16, 3).to(torch.uint8).numpy()))[None]
    features = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, in_chans=1).eval()
    with torch.inference_mode():
        return [image, model(image), features(normal(1, 1, 32, 32))]


@tolerance(1e-3)
def job_fresh_models(folder):
    fixed = {"img_size": 64}
    models = {
        "test_vit": fixed, "test_vit3": fixed, "test_resnet": {}, "test_convnext": {}, "test_efficientnet": {},
        "test_efficientnet_evos": {}, "test_byobnet": {}, "test_nfnet": {}, "test_mambaout": {}, "mobilevit_xxs": {},
        "mobilenetv4_conv_small": {}, "edgenext_xx_small": {}, "ghostnet_050": {}, "pvt_v2_b0": {},
        "xcit_nano_12_p16_224": fixed,
        "eva02_tiny_patch14_224": {"img_size": 56, "depth": 2}, "coat_lite_tiny": fixed, "regnety_002": {},
        "swin_tiny_patch4_window7_224": {**fixed, "embed_dim": 12, "depths": (2, 2), "num_heads": (2, 2)},
    }  # fmt: skip
    results = {}
    for name, options in models.items():
        model, size = timm.create_model(name, num_classes=5, **options), options.get("img_size", 64)
        output = seed_weights(model).eval()(normal(2, 3, size, size))
        output.square().mean().backward()
        results[name] = [output, next(model.parameters()).grad, list(model.state_dict())]
    return results


@tolerance(1e-3)
def job_training(folder):
    results = {}
    for name in ("adamw", "lamb", "sgd", "rmsproptf", "adabelief", "lookahead_nadamw"):
        model = seed_weights(timm.create_model("test_vit", num_classes=3, img_size=32, depth=2)).double()
        optimizer = timm.optim.create_optimizer_v2(model, name, lr=1e-3, weight_decay=0.05, layer_decay=0.9)
        scheduler = timm.scheduler.CosineLRScheduler(optimizer, 4, warmup_t=1, warmup_lr_init=1e-4)
        average, losses = timm.utils.ModelEmaV3(model, 0.5), []
        for step in range(3):
            optimizer.zero_grad()
            losses.append(timm.loss.LabelSmoothingCrossEntropy()(model(normal(4, 3, 32, 32).double()), integers(3, 4)))
            losses[-1].backward()
            timm.utils.dispatch_clip_grad(list(model.parameters()), 0.5, "agc")
            optimizer.step()
            average.update(model)
            scheduler.step(step + 1)
        results[name] = [torch.stack(losses), average.module.head.weight]
    results["mixed"] = timm.data.Mixup(0.8, 1.0, num_classes=3)(normal(4, 3, 8, 8), integers(3, 4))
    return results
