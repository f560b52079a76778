import copy

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_caps.vision import CapsNet, ConvNet, convolution, margin_loss, networks, routing
from fairseq_caps.vision.batches import Batch
from fairseq_caps.vision.presets import PRESETS, TASKS


def small(**options):
    sizes = {"conv_channels": 4, "primary_types": 3, "primary_size": 4, "class_size": 5}
    return CapsNet(**{**sizes, "decoder_sizes": (6,), **options})


def preset(name, model, task=None, **changes):
    task = TASKS[task or PRESETS[name].task]
    return networks.KINDS[model](
        **networks.constructor_arguments(model, PRESETS[name], task, changes)
    )


@pytest.mark.parametrize(
    ("build", "published"),
    [
        (CapsNet, 8_215_568),
        (lambda: CapsNet(reconstruction=False), 6_804_224),
        (ConvNet, 35_445_522),
        (ConvNet.multimnist, 24_563_978),
        (lambda: preset("mnist", "capsnet"), 8_215_568),
        (lambda: preset("mnist-1-round-no-decoder", "capsnet"), 6_804_224),
        (lambda: preset("mnist", "cnn"), 35_445_522),
        (lambda: preset("multimnist", "capsnet"), 11_361_808),
        (lambda: preset("multimnist", "cnn"), 24_563_978),
    ],
)
def test_published_parameter_counts(build, published):
    with torch.device("meta"):
        assert networks.count_parameters(build()) == published


@pytest.mark.parametrize("task", [name for name in TASKS if name != "folder"])
def test_the_narrow_cnn_is_as_large_as_the_narrow_capsnet(task):
    with torch.device("meta"):
        pair = (
            preset("narrow", "cnn", task),
            preset("narrow", "capsnet", task, reconstruction=False),
        )
    cnn, capsnet = map(networks.count_parameters, pair)
    assert cnn == pytest.approx(capsnet, rel=0.01)


def procedure_1(inputs, weight, iterations, none_of_the_above):
    """The paper's routing for one image, a capsule at a time."""
    below, above = range(inputs.shape[1]), range(len(weight))
    votes = [[weight[j, :, :, i] @ inputs[:, i] for j in above] for i in below]
    logits = torch.zeros(len(below), len(above), dtype=torch.float64)
    for _ in range(iterations):
        couplings = [row.exp() / (row.exp().sum() + none_of_the_above) for row in logits]
        sums = [sum(couplings[i][j] * votes[i][j] for i in below) for j in above]
        outputs = [s.norm() ** 2 / (1 + s.norm() ** 2) * s / s.norm() for s in sums]
        logits += torch.tensor([[votes[i][j] @ outputs[j] for j in above] for i in below])
    return torch.stack(outputs)


@pytest.mark.parametrize("none_of_the_above", [False, True])
@pytest.mark.parametrize("iterations", [1, 2, 3])
@pytest.mark.parametrize("piece", [1, 200, 10**6])
def test_routing_without_votes_equals_the_reference_and_the_paper(
    iterations, none_of_the_above, piece, monkeypatch
):
    monkeypatch.setattr(routing, "PIECE", piece)
    inputs = torch.randn(3, 4, 7, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(5, 6, 4, 7, dtype=torch.float64, requires_grad=True)
    fast, reference = (
        route(inputs, weight, iterations, none_of_the_above)
        for route in (routing.route, routing.route_votes)
    )
    with torch.no_grad():
        paper = [procedure_1(image, weight, iterations, none_of_the_above) for image in inputs]
    torch.testing.assert_close(fast, reference)
    torch.testing.assert_close(fast, torch.stack(paper))
    grad = torch.randn_like(reference)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, [inputs, weight], grad) for output in (fast, reference))
    )


@pytest.mark.slow
def test_no_tensor_is_as_large_as_the_votes():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.numel())
            return result

    inputs, weight = torch.randn(32, 8, 50), torch.randn(10, 16, 8, 50, requires_grad=True)
    sizes = []
    for route in routing.route, routing.route_votes:
        with Largest() as largest:
            route(inputs, weight, 3, False).sum().backward()
        sizes.append(largest.size)
    assert sizes[0] < 32 * 50 * 10 * 16 <= sizes[1]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("height", "width", "kernel", "stride"),
    [(20, 20, 9, 2), (21, 18, 9, 2), (9, 10, 9, 2), (11, 12, 4, 2), (7, 8, 3, 1), (14, 15, 4, 3)],
)
def test_the_fourier_convolution_equals_conv2d(height, width, kernel, stride, layout, monkeypatch):
    monkeypatch.setattr(convolution, "PIECE", 1)  # pieces of 16 channels, and one of 3
    images, weight = (
        torch.randn(shape, dtype=torch.float64).to(memory_format=layout).requires_grad_()
        for shape in [(2, 19, height, width), (3, 19, kernel, kernel)]
    )
    fast, plain = (f(images, weight, stride=stride) for f in (convolution.fourier_conv2d, F.conv2d))
    torch.testing.assert_close(fast, plain)
    grad = torch.randn_like(plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(output, [images, weight], grad) for output in (fast, plain))
    )


def test_the_fourier_convolution_is_only_for_batches_on_a_cpu():
    weight, images = torch.empty(256, 1, 9, 9), torch.empty(128, 1, 20, 20)
    assert convolution.fourier_is_faster(images, weight, 2)
    assert not convolution.fourier_is_faster(images[:1], weight, 2)
    assert not convolution.fourier_is_faster(images.to("meta"), weight, 2)


@pytest.mark.parametrize(
    "options",
    [{}, {"image_size": (19, 22), "channels": 3, "padding": "same", "none_of_the_above": True}],
)
def test_back_ends_agree_in_single_precision(options, monkeypatch):
    monkeypatch.setattr(convolution, "fourier_is_faster", lambda *_: True)
    reference = small(backend="reference", **options)
    images, labels = torch.rand(3, *reference.image_shape), torch.tensor([[1], [2], [9]])
    results = []
    for backend in "reference", "conv2d", "tuned":
        model = copy.deepcopy(reference)
        model.backend = backend
        loss = networks.loss(model, Batch(images, labels, images[:, None]), 0.01)
        results.append([*model(images), *torch.autograd.grad(loss, list(model.parameters()))])
    for result in results[1:]:
        for found, wanted in zip(result, results[0], strict=True):
            assert (found - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("backend", ["tuned", "conv2d"])
def test_second_derivatives_and_transforms_equal_the_reference(backend, monkeypatch):
    monkeypatch.setattr(convolution, "fourier_is_faster", lambda *_: True)
    model, images = small().double(), torch.rand(2, 1, 28, 28, dtype=torch.float64)

    def derivatives(backend):
        model.backend, given = backend, images.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(given).lengths.sum(), given, create_graph=True)
        wanted = [given, model.weight, model.primary.weight, model.conv.weight]
        second = torch.autograd.grad(slope.square().sum(), wanted)
        return [*second, torch.func.grad(lambda x: model(x).lengths.sum())(images)]

    for found, wanted in zip(derivatives(backend), derivatives("reference"), strict=True):
        assert (found - wanted).norm() < 1e-9 * wanted.norm()


def test_inference_mode_first_leaves_training_possible(monkeypatch):
    monkeypatch.setattr(convolution, "fourier_is_faster", lambda *_: True)
    convolution._transforms.cache_clear()
    model, images = small(), torch.rand(2, 1, 28, 28)
    with torch.inference_mode():
        model(images)
    model(images).lengths.sum().backward()
    assert model.conv.weight.grad.any()


@pytest.mark.parametrize("backend", ["tuned", "conv2d"])
def test_autocast_stays_close_to_single_precision(backend, monkeypatch):
    monkeypatch.setattr(convolution, "fourier_is_faster", lambda *_: True)
    model, images = small(backend=backend), torch.rand(6, 1, 28, 28)
    batch, results = Batch(images, torch.arange(6)[:, None], images[:, None]), []
    for enabled in True, False:
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            lengths, loss = model(images).lengths, networks.loss(model, batch, 0.0005)
        weights = [model.conv.weight, model.primary.weight, model.weight]
        results.append([lengths, *torch.autograd.grad(loss, weights)])
    for found, wanted in zip(*results, strict=True):
        assert found.dtype == torch.float32
        assert 0 < (found - wanted).norm() < 0.08 * wanted.norm()


def test_a_primary_capsule_is_neighbouring_channels_at_one_place():
    model, images = small(), torch.rand(1, 1, 28, 28)
    maps = model.primary(model.conv(images).relu())[0]
    capsules = model._primary_capsules(images)[0].T.view(6, 6, 3, 4)
    for row, column, kind in (0, 0, 0), (1, 4, 2), (5, 2, 1):
        channels = maps[4 * kind : 4 * kind + 4, row, column]
        torch.testing.assert_close(
            *(F.normalize(v, dim=0) for v in (capsules[row, column, kind], channels))
        )


def test_gradients_are_finite_at_the_zero_vector():
    model = small()
    torch.nn.init.zeros_(model.conv.bias)
    torch.nn.init.zeros_(model.primary.bias)
    output = model(torch.zeros(2, 1, 28, 28))
    assert not output.capsules.any()
    (margin_loss(output.lengths, torch.tensor([0, 1])) + output.reconstruction.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_labels_choose_what_is_drawn_and_nothing_else():
    model, images = small(), torch.rand(4, 1, 28, 28)
    plain = model(images)
    longest = plain.lengths.argmax(1)
    other = (longest + 1) % 10
    both = model(images, torch.stack([longest, other], 1))
    assert both.lengths.equal(plain.lengths)
    assert plain.reconstruction.shape == images.shape
    torch.testing.assert_close(plain.lengths, plain.capsules.norm(dim=-1))
    torch.testing.assert_close(both.reconstruction[:, 0], plain.reconstruction)
    torch.testing.assert_close(both.reconstruction[:, 1], model(images, other).reconstruction)
    capsules = plain.capsules.detach().requires_grad_()
    model.decode(capsules, other).sum().backward()
    assert capsules.grad.any(2).equal(F.one_hot(other, 10).bool())
    assert small(reconstruction=False)(images).reconstruction is None


def test_the_margin_loss_by_hand():
    lengths = torch.tensor([[0.5, 0.3, 0.05], [0.95, 0.1, 0.6]])
    one = (0.4**2 + 0.5 * 0.2**2) + (0.5 * 0.5**2)
    two = (0.4**2 + 0.6**2) + 0.3**2
    assert margin_loss(lengths, torch.tensor([0, 0])) == pytest.approx(one / 2)
    assert margin_loss(lengths, torch.tensor([[0, 1], [2, 0]])) == pytest.approx(two / 2)
    with pytest.raises(ValueError, match="one-hot"):
        margin_loss(lengths, F.one_hot(torch.tensor([0, 2])))


def test_the_reconstruction_error_is_summed_over_pixels_and_objects():
    model, parts = small(), torch.rand(3, 2, 1, 28, 28)
    batch = Batch(parts.sum(1), torch.tensor([[0, 1], [2, 3], [4, 5]]), parts)
    output = model(batch.images, batch.labels)
    error = 2 * 784 * F.mse_loss(output.reconstruction, parts)
    wanted = margin_loss(output.lengths, batch.labels) + 0.0005 * error
    torch.testing.assert_close(networks.loss(model, batch, 0.0005), wanted)


def test_two_digits_are_right_only_if_both_are():
    scores = torch.tensor([[0.9, 0.8, 0.1]]).expand(3, 3)
    assert networks.count_errors(scores, torch.tensor([[0, 1], [1, 0], [0, 2]])) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 0},
        {"image_size": 16},
        {"padding": "full"},
        {"backend": "x"},
        {"classes": 2.5},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small(**options)


@pytest.mark.parametrize("images", [torch.rand(2, 28, 28), torch.ones(2, 1, 28, 28).byte()])
def test_wrong_images_are_refused(images):
    with pytest.raises(ValueError, match=r"floats from 0 to 1, of shape \(batch, 1, 28, 28\)"):
        small()(images)
