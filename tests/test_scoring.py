"""``evaluate``, ``evaluate_clients`` and ``along`` agree, and are right for each kind of model."""

import math
import re
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional as F

import fltools
from fltools import Client, Samples
from fltools.checks import BadSetting


def scored(model, samples, **options):
    """The loss, the accuracy and any metric, once all three ways to them agree."""
    weights = model.state_dict()
    score = fltools.evaluate(model, samples, **options)
    by_client = fltools.evaluate_clients(model, [Client(samples, samples)], **options)
    path = fltools.along(
        fltools.line(weights, weights), model, [samples, samples], points=2, **options
    )
    for name in ["loss", "accuracy", *options.keys() & {"metric"}]:
        for other in (by_client, path):
            np.testing.assert_allclose(getattr(other, name), getattr(score, name), rtol=1e-6)
    return score


def identity(size=1, *then):
    layer = nn.Linear(size, size, bias=False)
    nn.init.eye_(layer.weight)
    return nn.Sequential(layer, *then)


LOGITS, YES = torch.tensor([[-1.0], [1.0], [2.0], [3.0]]), torch.tensor([0, 1, 1, 1])


@pytest.mark.parametrize(
    ("then", "labels", "loss"),
    [
        ([], YES, nn.BCEWithLogitsLoss()),
        ([], YES[:, None].float(), F.binary_cross_entropy_with_logits),
        ([], YES.bool(), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(30.0))),
        ([], YES, lambda o, y: F.binary_cross_entropy_with_logits(o[:, 0], y.float())),
        ([], YES, lambda o, y: F.binary_cross_entropy(o[:, 0].sigmoid(), y.float())),
        ([], 2 * YES - 1, lambda o, y: (1 - y * o[:, 0]).relu().mean()),
        ([], YES, nn.SoftMarginLoss()),
        ([nn.Flatten(0)], YES, nn.BCEWithLogitsLoss()),
        ([nn.Sigmoid()], YES, nn.BCELoss()),
    ],
)
def test_one_output_is_read_as_its_loss_reads_it(then, labels, loss):
    assert scored(identity(1, *then), Samples(LOGITS, labels), loss=loss).accuracy == 1
    assert scored(identity(1, *then), Samples(-LOGITS, labels), loss=loss).accuracy == 0


def test_a_weighted_loss_is_taken_over_the_whole_set():
    samples = Samples(torch.tensor([[2.0, 0.0]] * 1000), (torch.arange(1000) >= 980).long())
    loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 49.0]))
    assert scored(identity(2), samples, loss=loss) == pytest.approx((1.127, 0.98), abs=1e-3)


@pytest.mark.parametrize("labels", [YES, YES.float(), YES[:, None].double()])
def test_a_regression_has_no_accuracy_and_is_never_broadcast(labels):
    score = scored(identity(), Samples(LOGITS, labels), loss=nn.MSELoss(), metric=metrics.r2_score)
    assert (score.loss, score.metric) == (1.5, pytest.approx(1 - 6 / 0.75))
    assert math.isnan(score.accuracy)
    by_hand = scored(
        identity(), Samples(LOGITS, labels), loss=lambda o, y: (o - y.view(-1, 1)).square().mean()
    )
    assert math.isnan(by_hand.accuracy)


def test_a_loss_that_does_not_fit_is_refused():
    with pytest.raises(BadSetting, match=r"shape \(4, 1\) and labels of shape \(4,\)"):
        fltools.evaluate(
            identity(), Samples(LOGITS, YES.float()), loss=lambda o, y: F.mse_loss(o, y)
        )
    for labels in (YES, LOGITS):  # Cross-entropy over one output would be 0, whatever the model.
        samples = Samples(LOGITS, labels)
        with pytest.raises(BadSetting, match=r"BCEWithLogitsLoss.*MSELoss"):
            next(
                fltools.federate(
                    identity(), [Client(samples, samples)], fltools.FedAvg(steps=1), rounds=1
                )
            )


@pytest.mark.parametrize("labels", [torch.tensor([[0], [1], [1]]), torch.eye(2)[[0, 1, 1]]])
def test_labels_in_a_column_or_one_hot_are_classes(labels):
    assert scored(identity(2), Samples(torch.eye(2)[[0, 1, 0]], labels)).accuracy == 2 / 3


def shifted_and_padded(outputs, labels):
    return F.cross_entropy(outputs[:, :-1].flatten(0, 1), labels[:, 1:].flatten(), ignore_index=0)


def test_a_sequence_is_scored_at_each_position_that_counts():
    guesses = torch.eye(4)[torch.tensor([[1, 2, 3], [3, 3, 0]])]
    labels = torch.tensor([[1, 2, 2], [3, -100, -100]])
    score = scored(identity(4), Samples(guesses, labels))
    assert score == pytest.approx((F.cross_entropy(guesses.transpose(1, 2), labels).item(), 3 / 4))
    padded = Samples(guesses, labels.clamp_min(0))
    assert scored(identity(4), padded, loss=nn.CrossEntropyLoss(ignore_index=0)).accuracy == 3 / 4
    assert scored(identity(4), padded, loss=shifted_and_padded).accuracy == 1 / 2


def test_as_many_positions_as_classes_need_a_loss_that_tells_them_apart():
    labels = torch.tensor([[1, 2, 0]])
    samples = Samples(torch.eye(3)[labels], labels)
    with pytest.raises(BadSetting, match="second or last"):
        fltools.evaluate(identity(3), samples)
    last = lambda outputs, labels: F.cross_entropy(outputs.movedim(-1, 1), labels)  # noqa: E731
    assert scored(identity(3), samples, loss=last).accuracy == 1


def test_a_metric_sees_the_whole_set_and_the_score_still_unpacks(net, digits):
    outputs, labels = net(digits.test.inputs).detach().double(), digits.test.labels
    f1 = metrics.f1_score(labels, outputs.argmax(1), average="macro")
    auc = metrics.roc_auc_score(labels, outputs.softmax(1), multi_class="ovr")
    for metric, expected in [
        (partial(metrics.f1_score, average="macro"), f1),
        (lambda o, y: metrics.f1_score(y, o.argmax(1), average="macro"), f1),
        (partial(metrics.roc_auc_score, multi_class="ovr"), auc),
        (metrics.log_loss, F.cross_entropy(outputs, labels).item()),
    ]:
        score = scored(net, digits.test, metric=metric)
        assert score.metric == pytest.approx(expected)
    assert tuple(score) == fltools.evaluate(net, digits.test)
    assert "metric=" in repr(score)
    binary = {"loss": nn.BCEWithLogitsLoss(), "metric": metrics.roc_auc_score}
    assert scored(identity(), Samples(LOGITS - 5, YES), **binary).metric == 1


def test_a_loader_or_a_checkpoint_gets_advice_that_works(net, digits):
    pairs = torch.utils.data.TensorDataset(digits.test.inputs, digits.test.labels)
    loader = torch.utils.data.DataLoader(pairs, batch_size=50)
    with pytest.raises(BadSetting) as refusal:
        fltools.evaluate(net, loader)
    advice = re.search(r"fltools\.Samples\(.*\)\)\)", str(refusal.value))[0]
    assert fltools.evaluate(net, eval(advice)) == fltools.evaluate(net, digits.test)
    with pytest.raises(BadSetting, match=r"fltools\.Client"):
        fltools.federate(net, [loader], fltools.FedAvg(steps=1), rounds=1)

    weights = net.state_dict()
    checkpoint = {"epoch": 1, "optimizer": {"state": {}}, "model_state_dict": weights}
    with pytest.raises(BadSetting, match=r"checkpoint\['model_state_dict'\]"):
        fltools.line(checkpoint, checkpoint)
    wrapped = {f"module.{name}": tensor for name, tensor in weights.items()}
    with pytest.raises(BadSetting, match=r"removeprefix\('module.'\)"):
        fltools.along(fltools.line(wrapped, wrapped), net, digits.test)


def test_a_metric_of_probabilities_takes_a_test_set_that_lacks_a_class(net, digits):
    few = digits.test.subset((digits.test.labels < 3).nonzero()[:, 0])
    score = fltools.evaluate(net, few, metric=metrics.log_loss)
    assert score.metric == pytest.approx(score.loss)


@pytest.mark.parametrize(
    "metric", [partial(metrics.f1_score, average="macro"), metrics.roc_auc_score]
)
def test_several_labels_reach_a_metric_side_by_side(metric):
    logits, noise = torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0))
    labels = (logits + noise > torch.tensor([0, 1, 2])).float()
    score = scored(identity(3), Samples(logits, labels), loss=nn.BCEWithLogitsLoss(), metric=metric)
    given = logits if metric is metrics.roc_auc_score else logits > 0
    assert score.metric == pytest.approx(metric(labels, given))


def test_probabilities_are_not_taken_for_logits_or_for_classes():
    def by_hand(outputs, labels):
        p = outputs[:, 0].clamp(1e-7, 1 - 1e-7)
        return -(labels * p.log() + (1 - labels) * (1 - p).log()).mean()

    model, samples = identity(1, nn.Sigmoid()), Samples(LOGITS, YES)
    assert math.isnan(scored(model, samples, loss=by_hand).accuracy)
    brier = scored(model, samples, loss=nn.BCELoss(), metric=metrics.mean_squared_error).metric
    assert brier == pytest.approx((LOGITS.sigmoid()[:, 0] - YES).square().mean().item(), rel=1e-5)


@pytest.mark.parametrize(
    "loss", [lambda o, y: F.mse_loss(o, y).sqrt(), lambda o, y: ((o - y) ** 2).mean()]
)
def test_training_refuses_to_compare_each_output_with_every_label(loss):
    clients = [Client(*[Samples(LOGITS, YES.float())] * 2)]
    with pytest.raises(BadSetting, match="one label for each output"):
        next(fltools.federate(identity(), clients, fltools.FedAvg(steps=1), rounds=1, loss=loss))
