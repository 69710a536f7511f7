import torch
from common import normal, seed_weights
from torch import nn

INPUTS = normal(48, 5)
LABELS = (INPUTS[:, 0] + INPUTS[:, 1] > 0).long()


def classifier():
    return seed_weights(nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2)))


def job_pytorch_ignite(folder):
    from ignite import engine, handlers, metrics

    model, loss = classifier(), nn.CrossEntropyLoss()
    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(INPUTS, LABELS), batch_size=16)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    trainer = engine.create_supervised_trainer(model, optimizer, loss)
    trainer.add_event_handler(
        engine.Events.ITERATION_STARTED, handlers.CosineAnnealingScheduler(optimizer, "lr", 0.05, 0.01, 12)
    )
    saver = handlers.Checkpoint({"model": model, "optimizer": optimizer, "trainer": trainer}, str(folder))
    trainer.add_event_handler(engine.Events.EPOCH_COMPLETED, saver)
    trainer.run(batches, max_epochs=4)
    loaded = classifier()
    handlers.Checkpoint.load_objects({"model": loaded}, saver.last_checkpoint)
    measures = {
        "accuracy": metrics.Accuracy(), "loss": metrics.Loss(loss), "confusion": metrics.ConfusionMatrix(2),
        "f1": metrics.Fbeta(1),
    }  # fmt: skip
    return [engine.create_supervised_evaluator(loaded, measures).run(batches).metrics, loaded.state_dict()]


def job_skorch(folder):
    import pickle

    import skorch
    from sklearn.model_selection import cross_val_score

    net = skorch.NeuralNetClassifier(
        classifier(), criterion=nn.CrossEntropyLoss, max_epochs=4, lr=0.3, batch_size=16, verbose=0,
        callbacks=[skorch.callbacks.LRScheduler("StepLR", step_size=2), skorch.callbacks.Checkpoint(dirname=folder)],
    )  # fmt: skip
    inputs, labels = INPUTS.numpy(), LABELS.numpy()
    scores = cross_val_score(net, inputs, labels, cv=2, error_score="raise")
    net.fit(inputs, labels)
    return [scores, net.history[:, "train_loss"], pickle.loads(pickle.dumps(net)).predict_proba(inputs)]
