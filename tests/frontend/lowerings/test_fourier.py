import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import check, random, refusal, single


def as_complex(x):
    return x @ np.array([1, 1j])[: x.shape[-1]]


def as_pairs(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(np.float32)


@given(
    st.data(),
    st.integers(0, 1),
    st.integers(0, 1),
    st.none() | st.integers(1, 12),
    st.sampled_from([17, 20]),
)
def test_dft_agrees_with_numpy(data, inverse, onesided, length, opset):
    x = random((2, 5, 8, 1 + inverse if onesided else data.draw(st.integers(1, 2))))
    axis = data.draw(st.integers(0, 2))
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    signal = x[..., 0] if x.shape[-1] == 1 else as_complex(x)
    constants = {} if length is None else {"length": np.int64(length)}
    order, about = ["x", "length" if constants else ""], {"inverse": inverse, "onesided": onesided}
    if opset == 17:
        about["axis"] = axis
    else:
        constants["axis"], order = np.int64(axis - 4), [*order, "axis"]
    model = single("DFT", {"x": x}, constants, order=order, opset=opset, **about)
    check(model, {"x": x}, as_pairs(transform(signal, length, axis)))


@given(
    st.integers(1, 9), st.integers(2, 16), st.sampled_from([(1, 1), (1, 0), (2, 0)]), st.booleans()
)
def test_stft_agrees_with_numpy(step, length, kind, windowed):
    (parts, onesided), window = kind, random((length,))
    x = random((2, 30, parts))
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    spectrum = np.fft.fft(frames * window if windowed else frames)
    constants = {"step": np.int64(step), "extra": window if windowed else np.int64(length)}
    order = ["x", "step", "extra"] if windowed else ["x", "step", "", "extra"]
    model = single("STFT", {"x": x}, constants, order=order, onesided=onesided)
    check(model, {"x": x}, as_pairs(spectrum[..., : length // 2 + 1 if onesided else length]))


def test_a_huge_transform_is_refused():
    model = single("DFT", {"x": random((1, 8, 1))}, {"length": np.int64(2**21)})
    assert "length 2097152" in str(refusal(model))
