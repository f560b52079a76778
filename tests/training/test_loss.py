import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss

from fairseq_caps.training.loss import smoothed_output_loss


def fairseqs(features, weight, targets, smoothing):
    return label_smoothed_nll_loss((features @ weight.T).log_softmax(1), targets, smoothing)


def results(loss, features, weight, targets, smoothing):
    inputs = [one.clone().requires_grad_() for one in (features, weight)]
    total, nll = loss(*inputs, targets, smoothing)
    return [total, nll, *torch.autograd.grad(3 * total, inputs)]


def case(tokens, scale=1.0):
    torch.manual_seed(0)
    features, weight = torch.randn(tokens, 16), scale * torch.randn(301, 16) / 4
    return features.bfloat16().double(), weight.bfloat16().double(), torch.randint(301, (tokens,))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize(("tokens", "scale"), [(0, 1), (1, 1), (1111, 1), (40, 1000)])
def test_values_and_gradients_are_fairseqs(tokens, scale, smoothing):
    """At the large scale, the targets' probabilities underflow."""
    inputs = (*case(tokens, scale), smoothing)
    torch.testing.assert_close(results(smoothed_output_loss, *inputs), results(fairseqs, *inputs))


@pytest.mark.parametrize(
    ("dtype", "autocast", "tolerance"),
    [
        (torch.float32, False, 1e-5),
        (torch.float32, True, 1e-2),
        (torch.float16, False, 2e-3),
        (torch.bfloat16, False, 1e-2),
    ],
)
def test_in_each_precision_they_are_close(dtype, autocast, tolerance):
    features, weight, targets = case(1111)
    with torch.autocast("cpu", enabled=autocast):
        found = results(smoothed_output_loss, features.to(dtype), weight.to(dtype), targets, 0.1)
    assert [one.dtype for one in found] == [torch.float32, torch.float32, dtype, dtype]
    for got, wanted in zip(found, results(fairseqs, features, weight, targets, 0.1), strict=True):
        assert (got - wanted).norm() < tolerance * wanted.norm()


def test_a_frozen_output_layer_still_passes_the_gradient_on():
    features, weight, targets = case(9)
    smoothed_output_loss(features.requires_grad_(), weight, targets, 0.1)[0].backward()
    torch.testing.assert_close(features.grad, results(fairseqs, *case(9), 0.1)[2] / 3)
