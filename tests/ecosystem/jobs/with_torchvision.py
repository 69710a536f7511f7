import copy
import pickle
import struct

import numpy as np
import torch
import torchvision as tv
from common import integers, normal, seed_weights, tolerance
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
CORNERS = [[0, 0], [27, 0], [27, 19], [0, 19]], [[2, 1], [25, 3], [24, 17], [1, 18]]


def pixels(*shape, seed=0):
    return integers(256, *shape, seed=seed).to(torch.uint8)


def picture(seed=0):
    return Image.fromarray(pixels(20, 28, 3, seed=seed).numpy())


def annotated():
    return {
        "image": tv_tensors.Image(pixels(3, 20, 28) / 255),
        "video": tv_tensors.Video(pixels(2, 3, 20, 28, seed=1) / 255),
        "mask": tv_tensors.Mask(pixels(20, 28, seed=2) % 3),
        "boxes": tv_tensors.BoundingBoxes([[2.0, 3, 12, 15], [8, 1, 25, 9]], format="XYXY", canvas_size=(20, 28)),
        "points": tv_tensors.KeyPoints([[3.0, 4], [20, 11]], canvas_size=(20, 28)),
    }


def with_classes(sample):
    return {key: [type(x).__name__, x, getattr(x, "canvas_size", None)] for key, x in sample.items()}


def job_datasets(folder):
    raw = folder / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        images, labels = pixels(6, 28, 28).numpy(), (pixels(6) % 10).numpy()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 6, 28, 28) + images.tobytes())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 6) + labels.tobytes())
    for number in range(6):
        (place := folder / "pets" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        picture(number).save(place / f"{number}.png")
    voc = folder / "VOCdevkit" / "VOC2012"
    for part in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (voc / part).mkdir(parents=True)
    picture().save(voc / "JPEGImages" / "a.jpg")
    Image.fromarray((pixels(20, 28) % 21).numpy()).save(voc / "SegmentationClass" / "a.png")
    (voc / "ImageSets" / "Segmentation" / "train.txt").write_text("a\n")

    digits = tv.datasets.MNIST(folder, transform=v1.Compose([v1.ToTensor(), v1.Normalize(0.13, 0.31)]))
    to_floats = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(16), v2.CenterCrop(12)])
    pets = tv.datasets.ImageFolder(folder / "pets", to_floats)
    segments = tv.datasets.wrap_dataset_for_transforms_v2(tv.datasets.VOCSegmentation(folder, transforms=to_floats))
    fake = tv.datasets.FakeData(3, (3, 8, 8), transform=v1.PILToTensor())
    return {
        "digits": list(DataLoader(digits, 4)),
        "pets": [list(DataLoader(pets, 4, num_workers=workers)) for workers in (0, 1)],
        "segments": with_classes(dict(enumerate(segments[0]))),
        "fake": [fake[1][0].shape, fake[1][0].equal(fake[1][0]), fake[1][0].equal(fake[2][0])],
    }


def edits(functional):
    table = {
        "resize": [([13, 17], mode, None, smooth) for mode in (NEAREST, BILINEAR, BICUBIC) for smooth in (True, False)],
        "pad": [([1, 2, 3, 4], 0, mode) for mode in ("constant", "edge", "reflect", "symmetric")],
        "rotate": [(33.3, NEAREST), (33.3, BILINEAR, True)], "affine": [(21.7, [2, -1], 1.13, [5.0, 2.0], BILINEAR)],
        "perspective": [CORNERS], "elastic_transform": [(normal(1, 20, 28, 2) / 20,)], "crop": [(-2, 3, 10, 30)],
        "center_crop": [([9, 12],)], "resized_crop": [(2, 3, 12, 15, [8, 8])], "hflip": [()], "vflip": [()],
        "ten_crop": [([6, 6],)], "adjust_brightness": [(1.3,)], "adjust_contrast": [(0.7,)], "adjust_hue": [(0.2,)],
        "adjust_saturation": [(1.4,)], "adjust_gamma": [(0.8,)], "adjust_sharpness": [(2.0,)], "invert": [()],
        "autocontrast": [()], "solarize": [(0.5,)], "gaussian_blur": [([3, 5], [0.7, 1.2])], "rgb_to_grayscale": [()],
        "erase": [(2, 3, 4, 5, torch.tensor(0))],
    }  # fmt: skip
    for name, cases in table.items():
        for number, args in enumerate(cases):
            yield f"{name} {number}", getattr(functional, name), args


def edited_floats(functional):
    image = pixels(3, 20, 28) / 255
    return {name: edit(image, *args) for name, edit, args in edits(functional)}


def job_v1_edits(folder):
    return edited_floats(v1.functional)


def job_v2_edits(folder):
    return edited_floats(v2.functional)


@tolerance(1.01 / 255)  # A value that lies halfway may round to either byte.
def job_edits_of_bytes(folder):
    image, results = pixels(3, 20, 28), {}
    for functional in (v1.functional, v2.functional):
        exact = [("equalize", functional.equalize, ()), ("posterize", functional.posterize, (3,))]
        for name, edit, args in (*edits(functional), *exact):
            edited = edit(image, *args)
            edited = torch.stack(edited) if isinstance(edited, tuple) else edited
            results[f"{functional.__name__}.{name}"] = [str(edited.dtype), F.pad(edited.float(), (0, 1), value=255)]
    return results


def job_conversions(folder):
    image = v1.ToTensor()(picture())
    steps = [v1.Resize(16), v1.CenterCrop(14), v1.ToTensor(), v1.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])]
    kinds = [torch.uint8, torch.int16, torch.int32, torch.float32, torch.float64]
    return {
        "pipeline": v1.Compose(steps)(picture()),
        "pictures": [np.array(module.ToPILImage()(x)) for module in (v1, v2) for x in (image, image[0])],
        "dtypes": [v2.functional.to_dtype(pixels(3, 2, 2), kind, scale=True) for kind in kinds],
        "old dtypes": [v1.ConvertImageDtype(kind)(pixels(3, 2, 2)) for kind in kinds],
        "preset": tv.models.ResNet18_Weights.DEFAULT.transforms(crop_size=12, resize_size=14)(image),
    }


def job_tv_tensors(folder):
    sample = annotated()
    image, boxes = sample["image"], sample["boxes"]
    derived = [image + 1, image.clone(), image.to(torch.float64), image.detach(), image[0], image.sum(), boxes.clone()]
    derived += [copy.deepcopy(boxes), pickle.loads(pickle.dumps(boxes)), tv_tensors.wrap(boxes * 2, like=boxes)]
    derived += [image.clone().add_(1), torch.stack([image, image]), image.clone().requires_grad_()]
    with tv_tensors.set_return_type("TVTensor"):
        derived += [image + 1, boxes * 2, torch.cat([boxes, boxes])]
    steps = [
        v2.Resize((30, 35)), v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v2.Pad(3), v2.CenterCrop(16),
        v2.RandomRotation((33.3, 33.3), expand=True), v2.RandomAffine((21.7, 21.7), scale=(1.13, 1.13)),
        v2.ConvertBoundingBoxFormat("CXCYWH"), v2.ClampBoundingBoxes(), v2.Normalize([0.5] * 3, [0.2] * 3),
        v2.Grayscale(), v2.UniformTemporalSubsample(1), v2.ToPureTensor(),
    ]  # fmt: skip
    kept = v2.SanitizeBoundingBoxes(min_size=9)({"boxes": boxes, "labels": torch.tensor([4, 5])})
    return {
        "derived": with_classes(dict(enumerate(derived))),
        "text": repr(boxes).split("(")[0] + repr(boxes).split("]]")[1],
        "transformed": {type(step).__name__: with_classes(step(sample)) for step in steps},
        "kept": with_classes(kept),
    }


def job_random_transforms(folder):
    """The frameworks draw different numbers, so this compares what every draw has in common."""
    results = {}
    for module in (v1, v2):
        steps = [
            module.RandomResizedCrop(12), module.RandomCrop(12, 2), module.ColorJitter(0.4, 0.4, 0.4, 0.1),
            module.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 5), module.RandomPerspective(p=1), module.GaussianBlur(3),
            module.RandomErasing(1, value="random"), module.RandAugment(), module.TrivialAugmentWide(), module.AugMix(),
            module.AutoAugment(), module.ElasticTransform(sigma=2.0), module.RandomGrayscale(0.5),
            module.RandomChoice([module.RandomInvert(1), module.RandomEqualize(1)]),
        ]  # fmt: skip
        for step in steps:
            runs = []
            for _ in range(2):
                torch.manual_seed(1)
                v1.transforms.random.seed(1)
                runs.append(torch.stack([step(pixels(3, 20, 28)) for _ in range(12)]))
            varies = bool((runs[0] != runs[0][0]).any())
            results[f"{module.__name__}.{type(step).__name__}"] = [runs[0].shape, runs[0].equal(runs[1]), varies]
    detection = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.ScaleJitter((24, 24))]
    sample = {key: x for key, x in annotated().items() if key != "points"}
    results["detection"] = [type(x).__name__ for x in v2.Compose(detection)(sample).values()]
    for mixer in (v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)):
        images, labels = mixer(normal(4, 3, 8, 8), integers(3, 4))
        results[type(mixer).__name__] = [images.shape, labels.sum(1)]
    return results


@tolerance(1e-3)
def job_classifiers(folder):
    sizes = {
        "resnet18": 64, "resnext50_32x4d": 32, "mobilenet_v2": 32, "mobilenet_v3_small": 64, "efficientnet_b0": 32,
        "squeezenet1_1": 64, "shufflenet_v2_x0_5": 32, "densenet121": 32, "regnet_y_400mf": 32, "mnasnet0_5": 32,
        "convnext_tiny": 32,
    }  # fmt: skip
    models = {name: (tv.models.get_model(name, num_classes=5), size) for name, size in sizes.items()}
    models["vit"] = tv.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5), 32
    for block in (tv.models.swin_transformer.SwinTransformerBlock, tv.models.swin_transformer.SwinTransformerBlockV2):
        models[block.__name__] = tv.models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [3, 3], block=block), 32
    results = {}
    for name, (model, size) in models.items():
        output = seed_weights(model).eval()(normal(2, 3, size, size))
        output.square().mean().backward()
        results[name] = [output, next(model.parameters()).grad, list(model.state_dict())]
    return results


@tolerance(1e-3)
def job_training_a_classifier(folder):
    model = seed_weights(tv.models.resnet18(num_classes=3)).double()
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(F.cross_entropy(model(normal(6, 3, 32, 32).double()), integers(3, 6)))
        losses[-1].backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "weights.pt")
    loaded = tv.models.resnet18(num_classes=3).eval()
    loaded.load_state_dict(torch.load(folder / "weights.pt"))
    return [torch.stack(losses), loaded.bn1.running_var, loaded(normal(2, 3, 32, 32))]


@tolerance(1e-3)
def job_segmenters(folder):
    results = {}
    for name in ("lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large", "fcn_resnet50"):
        model = seed_weights(tv.models.get_model(name, weights_backbone=None, num_classes=4)).eval()
        output = model(normal(2, 3, 33, 40))["out"]
        F.cross_entropy(output / output.std().detach(), integers(4, 2, 33, 40)).backward()
        results[name] = [output, next(model.parameters()).grad]
    return results


def job_utils(folder):
    image, masks = pixels(3, 20, 28), integers(4, 2, 20, 28) == 0
    boxes = annotated()["boxes"]
    tv.utils.save_image(pixels(5, 1, 6, 6) / 255, folder / "grid.png", nrow=3)
    return [
        tv.utils.make_grid(normal(5, 3, 6, 6), nrow=2, normalize=True, scale_each=True, pad_value=0.5),
        np.array(Image.open(folder / "grid.png")),
        tv.utils.draw_bounding_boxes(image, boxes, ["a", "b"], colors="red"),
        tv.utils.draw_segmentation_masks(image / 255, masks, 0.5),
        tv.utils.draw_keypoints(image, torch.tensor([[[3, 4], [20, 11]]]), [(0, 1)], colors="blue"),
        tv.utils.flow_to_image(normal(2, 6, 6)),
        [tv.ops.box_iou(boxes, boxes), tv.ops.generalized_box_iou_loss(boxes, boxes + 1), tv.ops.masks_to_boxes(masks)],
        tv.ops.sigmoid_focal_loss(normal(3, 4), (normal(3, 4, seed=1) > 0).float()),
    ]
