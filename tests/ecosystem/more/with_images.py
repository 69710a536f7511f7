import functools

import torch
from common import gradients, integers, normal, seed_weights, tolerance


def pictures(size, seed=0):
    return normal(2, 3, size, size, seed=seed).sigmoid()


def classified(model, size):
    logits = seed_weights(model).eval()(pictures(size))
    torch.nn.functional.cross_entropy(logits, integers(5, 2)).backward()
    return [logits, gradients(model)]


def job_pytorch_msssim(folder):
    from pytorch_msssim import MS_SSIM, ssim

    clean = pictures(48)
    noisy = (clean + 0.1 * normal(2, 3, 48, 48, seed=1)).requires_grad_()
    score = MS_SSIM(data_range=1, win_size=3)(noisy, clean)
    return [ssim(noisy, clean, data_range=1, size_average=False), score, torch.autograd.grad(score, noisy)]


def job_vit_pytorch(folder):
    from vit_pytorch import SimpleViT, ViT, cait

    kinds = (ViT, SimpleViT, functools.partial(cait.CaiT, cls_depth=1))
    return [
        classified(
            kind(image_size=16, patch_size=4, num_classes=5, dim=16, depth=2, heads=2, mlp_dim=32, dim_head=8), 16
        )
        for kind in kinds
    ]


def job_efficientnet_pytorch(folder):
    from efficientnet_pytorch import EfficientNet

    sizes = {"num_classes": 5, "image_size": 32, "width_coefficient": 0.25, "depth_coefficient": 0.3}
    return classified(EfficientNet.from_name("efficientnet-b0", **sizes), 32)


@tolerance(1e-3)  # Gradients pass through some thirty layers.
def job_segmentation_models_pytorch(folder):
    import segmentation_models_pytorch as smp

    results, masks = {}, integers(3, 2, 32, 32)
    for name in ("Unet", "FPN", "DeepLabV3Plus"):
        model = seed_weights(getattr(smp, name)("timm-tf_efficientnet_lite0", encoder_weights=None, classes=3)).eval()
        logits = model(pictures(32))
        losses = [kind("multiclass")(logits, masks) for kind in (smp.losses.DiceLoss, smp.losses.FocalLoss)]
        sum(losses).backward()
        results[name] = [logits, losses, gradients(model.segmentation_head), next(model.parameters()).grad]
    counts = smp.metrics.get_stats(integers(3, 2, 32, 32, seed=1), masks, "multiclass", num_classes=3)
    return [results, counts, smp.metrics.iou_score(*counts, reduction="macro")]


def job_kornia(folder):
    import kornia

    images = pictures(24).requires_grad_()
    corners = torch.tensor([[0.0, 0], [23, 0], [23, 23], [0, 23]]).expand(2, 4, 2)
    homography = kornia.geometry.get_perspective_transform(corners, corners + normal(2, 4, 2))
    results = {
        "warped": kornia.geometry.warp_perspective(images, homography, (20, 20)),
        "rotated": kornia.geometry.rotate(images, torch.tensor([20.0, -45.0])),
        "blurred": kornia.filters.gaussian_blur2d(images, (5, 5), (1.5, 1.5)),
        "median": kornia.filters.median_blur(images, (3, 3)),
        "edges": kornia.filters.sobel(images),
        "lab": kornia.color.rgb_to_lab(images),
        "hue": kornia.enhance.adjust_hue(images, 0.5),
        "dilated": kornia.morphology.dilation(images, torch.ones(3, 3)),
        "corners": kornia.feature.harris_response(images),
        "ssim": kornia.losses.ssim_loss(images, pictures(24, seed=1), 5),
    }
    results["gradients"] = [torch.autograd.grad(x.square().mean(), images) for x in results.values()]
    results["equalized"] = kornia.enhance.equalize(images.detach())
    results["quaternions"] = kornia.geometry.axis_angle_to_quaternion(normal(4, 3))
    augment = kornia.augmentation.AugmentationSequential(
        kornia.augmentation.RandomHorizontalFlip(p=1.0),
        kornia.augmentation.RandomAffine((15.0, 15.0), p=1.0),
        kornia.augmentation.CenterCrop(16),
    )
    results["augmented"] = augment(images.detach())
    return results
