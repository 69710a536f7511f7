"""Lightning and torchmetrics."""

import csv

import lightning
import torch
import torchmetrics
from common import integers, normal, seed_weights
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import callbacks, loggers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self, width=8, lr=0.02):
        super().__init__()
        self.save_hyperparameters()
        self.layers = seed_weights(
            nn.Sequential(nn.Linear(6, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 3))
        )
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.scores = torchmetrics.MetricCollection(
            {
                "f1": torchmetrics.F1Score("multiclass", num_classes=3),
                "auroc": torchmetrics.AUROC("multiclass", num_classes=3),
            }
        )
        self.example_input_array = normal(2, 6)

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, number):
        logits = self(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.accuracy(logits, batch[1])
        self.log("loss", loss, on_epoch=True, prog_bar=True)
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, number):
        logits = self(batch[0])
        self.scores.update(logits, batch[1])
        self.log("val_loss", nn.functional.cross_entropy(logits, batch[1]))
        self.log_dict(self.scores)

    test_step = validation_step

    def predict_step(self, batch, number):
        return self(batch[0]).softmax(1)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def loader(seed):
    x = normal(48, 6, seed=seed)
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), 8)


def one_process():
    """Without this, Lightning starts MPI wherever mpi4py is installed, to look for other ranks."""
    return [LightningEnvironment()]


def trainer(folder, epochs, **options):
    defaults = {"logger": loggers.CSVLogger(folder), "log_every_n_steps": 1, "default_root_dir": folder}
    return lightning.Trainer(max_epochs=epochs, plugins=one_process(), **defaults | options)


def job_fit_log_and_load(folder):
    best = callbacks.ModelCheckpoint(folder / "saved", monitor="val_loss", save_last=True)
    watchers = [best, callbacks.EarlyStopping("val_loss"), callbacks.LearningRateMonitor()]
    run = trainer(folder, 3, callbacks=watchers, gradient_clip_val=0.5, accumulate_grad_batches=2)
    run.fit(Classifier(width=12), loader(0), loader(1))
    loaded = Classifier.load_from_checkpoint(best.best_model_path)
    with open(f"{run.logger.log_dir}/metrics.csv") as file:
        rows = [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
    assert rows[-1]["loss_epoch"] < rows[2]["loss_step"]
    return {
        "rows": rows,
        "files": sorted(path.name for path in (folder / "saved").iterdir()),
        "settings": dict(loaded.hparams),
        "weights": loaded.state_dict(),
        "test": run.test(dataloaders=loader(2), ckpt_path="best"),
        "predictions": run.predict(loaded, loader(2)),
    }


def job_resume_with_tensorboard(folder):
    first = trainer(folder, 1, logger=loggers.TensorBoardLogger(folder))
    first.fit(Classifier(), loader(0), loader(1))
    second = trainer(folder, 3)
    second.fit(model := Classifier(), loader(0), loader(1), ckpt_path=first.checkpoint_callback.best_model_path)
    assert list(folder.rglob("events.out.tfevents.*"))
    return model.state_dict(), second.global_step, second.callback_metrics


def job_double_precision_pruning_and_averaging(folder):
    extras = [
        callbacks.ModelPruning("l1_unstructured", amount=0.1, parameter_names=["weight"]),
        callbacks.GradientAccumulationScheduler({1: 2}),
    ]
    trainer(folder, 2, callbacks=extras).fit(pruned := Classifier(), loader(0))
    averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1)
    trainer(folder, 3, callbacks=[averaging]).fit(averaged := Classifier(), loader(0))
    trainer(folder, 1, precision="64-true", enable_model_summary=False).fit(double := Classifier(), loader(0))
    return pruned.state_dict(), dict(averaged.named_parameters()), double.state_dict()


def job_manual_optimization(folder):
    class Manual(Classifier):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def training_step(self, batch, number):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch, number))
            self.optimizers().step()

    trainer(folder, 2, enable_checkpointing=False).fit(model := Manual(), loader(0))
    return model.state_dict()


def job_fabric(folder):
    fabric, model = lightning.Fabric(plugins=one_process()), Classifier().layers
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1, 0.9))
    for x, y in fabric.setup_dataloaders(loader(0)):
        optimizer.zero_grad()
        fabric.backward(nn.functional.cross_entropy(model(x), y))
        optimizer.step()
    fabric.save(folder / "state.ckpt", {"model": model, "optimizer": optimizer})
    return fabric.load(folder / "state.ckpt")["model"]


def job_metrics(folder):
    from torchmetrics import classification, clustering, image, regression, retrieval, text

    scores, labels, truth = normal(40, 4).softmax(1), integers(4, 40), integers(2, 40, seed=1)
    x, y = normal(40, seed=2), normal(40, seed=2) + normal(40, seed=3)
    pictures = normal(4, 3, 24, 24).sigmoid(), (normal(4, 3, 24, 24) + normal(4, 3, 24, 24, seed=1) / 4).sigmoid()
    multiclass = "Accuracy AveragePrecision CalibrationError CohenKappa ConfusionMatrix JaccardIndex MatthewsCorrCoef"
    regressions = "ExplainedVariance KendallRankCorrCoef MeanSquaredError PearsonCorrCoef R2Score SpearmanCorrCoef"
    cases = [
        *[(getattr(classification, f"Multiclass{name}")(4), scores, labels) for name in multiclass.split()],
        *[(getattr(regression, name)(), x, y) for name in regressions.split()],
        (classification.BinaryROC(), scores[:, 0], truth),
        (classification.BinaryPrecisionRecallCurve(thresholds=5), scores[:, 0], truth),
        (clustering.AdjustedRandScore(), scores.argmax(1), labels),
        (image.PeakSignalNoiseRatio(1.0), *pictures),
        (image.StructuralSimilarityIndexMeasure(data_range=1.0), *pictures),
        (retrieval.RetrievalNormalizedDCG(), x, truth, labels),
        (text.Perplexity(), normal(4, 10, 4), labels.view(4, 10)),
        (text.WordErrorRate(), ["a cat sat", "on it"], ["the cat sat", "on it"]),
        (torchmetrics.MeanMetric() * 2, x),
    ]
    results = {}
    for metric, *inputs in cases:
        half = len(inputs[0]) // 2
        first = metric(*(part[:half] for part in inputs))
        metric.update(*(part[half:] for part in inputs))
        results[type(metric).__name__] = first, metric.clone().compute()
    return results
