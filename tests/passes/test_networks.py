"""Checks what all the passes together make of typical image networks."""

import pytest

import tosa_tools
from tests.passes.networks import Network
from tests.support.models import check, count_operators

BORDER = [0, 0, 1, 1, 0, 0, 1, 1]


def unit(net, x, channels, *window, **options):
    return net.add("Relu", net.batch_norm(net.conv(x, channels, *window, **options)))


def mean(net, x):
    return net.add("GlobalAveragePool", x, shape=(*net.shapes[x][:2], 1, 1))


def classify(net, x):
    batch, channels, height, width = net.shapes[x]
    return net.dense(net.reshape(x, [batch, channels * height * width]), 5)


def resnet(net, x):
    x = net.pool("MaxPool", unit(net, x, 4, 7, 2, 3), 3, 2, 1)
    for channels, stride in (4, 1), (6, 2), (6, 1):
        path = net.batch_norm(net.conv(unit(net, x, channels, 3, stride, 1), channels, 3, 1, 1))
        shortcut = x if stride == 1 else net.batch_norm(net.conv(x, channels, 1, stride))
        x = net.add("Relu", net.add("Add", path, shortcut))
    return classify(net, mean(net, x))


def densenet(net, x):
    x = unit(net, x, 4, 3, 2, 1)
    for _ in range(2):
        features = [x]
        for _ in range(3):
            joined = net.add("Relu", net.batch_norm(net.concat(features, 1)))
            features.append(net.conv(unit(net, joined, 4), 2, 3, 1, 1))
        x = net.conv(net.add("Relu", net.batch_norm(net.concat(features, 1))), 5)
        x = net.pool("AveragePool", x, 2, 2)
    return classify(net, mean(net, x))


def mobilenet(net, x):
    x = unit(net, net.pad(x, BORDER), 4, 3, 2)
    for stride in 1, 2, 1:
        wide = net.add("HardSwish", net.batch_norm(net.conv(x, 8)))
        wide = unit(net, net.pad(wide, BORDER), 8, 3, stride, group=8)
        excitation = net.conv(net.add("Relu", net.conv(mean(net, wide), 2)), 8)
        wide = net.add("Mul", wide, net.add("HardSigmoid", excitation))
        narrow = net.batch_norm(net.conv(wide, 4))
        x = net.add("Add", x, narrow) if stride == 1 else narrow
    return classify(net, mean(net, x))


def vgg(net, x):
    for channels in 4, 6:
        x = net.pool("MaxPool", unit(net, x, channels, 3, 1, 1), 2, 2)
    return classify(net, x)


def built(make, shape):
    net = Network()
    return net.model(make(net, net.input(shape))), net.inputs


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("make", [resnet, densenet, mobilenet, vgg])
def test_only_the_input_is_transposed(make, batch):
    model, inputs = built(make, (batch, 3, 24, 20))
    assert count_operators(check(model, inputs, atol=1e-4))["TRANSPOSE"] == 1
    channels_last = tosa_tools.convert(model, io_layout="nhwc")
    assert channels_last.inputs[0].shape == (batch, 24, 20, 3)
    assert count_operators(channels_last)["TRANSPOSE"] == 0
    assert tosa_tools.diff(model, channels_last).ok


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("sizes", "group", "kind"),
    [
        ((8,), 1, "CONV2D"),
        ((8, 6), 1, "CONV2D"),
        ((8, 6), 2, "DEPTHWISE_CONV2D"),
        ((4, 5, 6), 1, "CONV3D"),
    ],
)
def test_batch_norm_and_zero_pad_fold_into_a_convolution(sizes, group, kind, stride):
    def make(net, x):
        padded = net.pad(x, [0, 0, *[1] * len(sizes)] * 2)
        return net.batch_norm(net.conv(padded, 4, 3, stride, group=group))

    counts = count_operators(check(*built(make, (1, 2, *sizes))))
    assert counts[kind] == 1
    assert counts.keys() <= {kind, "TRANSPOSE", "RESHAPE", "CONST", "CONST_SHAPE"}
