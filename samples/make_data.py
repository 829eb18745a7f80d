"""Writes made-up data for the sample models.

Usage: python samples/make_data.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
from make_samples import PERIODS
from PIL import Image

random = np.random.RandomState(0)


def vibration(speed: int, length: int = 256) -> np.ndarray:
    period = PERIODS[speed] * random.uniform(0.92, 1.08)
    tone = np.sin(2 * np.pi * (np.arange(length) / period + random.rand()))
    return np.float32(tone * random.uniform(0.15, 1) + random.normal(0, 1, (3, length)))


def spots(count: int) -> np.ndarray:
    picture, (y, x) = random.randint(40, 90, (48, 64, 3)), np.mgrid[:48, :64]
    for column in random.choice([12, 32, 52], count, replace=False) + random.uniform(-3, 3, count):
        is_inside = np.hypot(x - column, y - random.uniform(8, 40)) < random.uniform(4, 5)
        picture[is_inside, 0] += 160
    return np.uint8(picture)


def write(folder: Path) -> None:
    (folder / "spots").mkdir(parents=True, exist_ok=True)
    for name in ("train", "test"):
        labels = random.randint(4, size=600)
        np.savez(folder / f"{name}.npz", window=[*map(vibration, labels)], labels=labels)
    readings = np.hstack([vibration(speed, 2048) for speed in range(4)])
    rows = np.column_stack([np.arange(readings.shape[1]) / 100, *readings])
    np.savetxt(folder / "log.csv", rows, "%.3f", ",", header="time,ax,ay,az", comments="")
    for index in range(48):
        Image.fromarray(spots(index % 4)).save(folder / "spots" / f"{index}.png")
    spots(2).tofile(folder / "camera.rgb")
    time = np.arange(1600) / 16000
    soundfile.write(folder / "chirp.wav", 0.5 * np.sin(2 * np.pi * 30000 * time**2), 16000)


if __name__ == "__main__":
    write(Path(sys.argv[1] if sys.argv[1:] else "data"))
