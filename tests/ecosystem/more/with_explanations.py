from common import normal, seed_weights
from torch import nn


def classifier():
    layers = [
        nn.Conv2d(1, 4, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 8),
        nn.ReLU(),
        nn.Linear(8, 3),
    ]
    return seed_weights(nn.Sequential(*layers)).eval()


def job_captum(folder):
    from captum import attr

    model, images, results = classifier(), normal(2, 1, 8, 8).requires_grad_(), {}
    for name in ["IntegratedGradients", "Saliency", "InputXGradient", "DeepLift", "GuidedBackprop", "FeatureAblation"]:
        results[name] = getattr(attr, name)(model).attribute(images, target=1)
    for name in ["LayerGradCam", "LayerConductance", "LayerIntegratedGradients"]:
        results[name] = getattr(attr, name)(model, model[0]).attribute(images, target=1)
    results["Occlusion"] = attr.Occlusion(model).attribute(images, (1, 4, 4), strides=2, target=1)
    return results


def job_torchinfo(folder):
    from torchinfo import summary

    columns = ["input_size", "output_size", "num_params", "mult_adds"]
    reports = [
        summary(classifier(), (2, 1, 8, 8), col_names=columns, verbose=0),
        summary(nn.LSTM(4, 6, 2), input_data=normal(5, 2, 4), verbose=0),
    ]
    return [str(report) for report in reports]
