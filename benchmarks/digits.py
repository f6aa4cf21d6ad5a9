"""Train three classifiers on the handwritten digits that scikit-learn ships: FOLDER

The images are split three ways: to train on, to give to tfgraft as `--data`, and to keep unseen.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

NAMES = ("dense", "residual", "separable")


def _classifier(name: str) -> Any:
    import keras
    from keras import layers

    def block(layer: Any, x: Any) -> Any:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.8)(layer(x)))

    image = keras.Input((8, 8, 1), name="image")
    if name == "dense":
        x = layers.Dense(256, "relu")(layers.Dense(512, "relu")(layers.Flatten()(image)))
    else:
        x = block(layers.Conv2D(64, 3, padding="same"), image)
        for width, stride in ((64, 1), (128, 2), (256 if name == "separable" else 128, 1)):
            kind = layers.SeparableConv2D if name == "separable" else layers.Conv2D
            y = block(kind(width, 3, strides=stride, padding="same"), x)
            x = x + y if x.shape == y.shape else y
        x = layers.Dense(256, "relu")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, layers.Dense(10, "softmax", name="digit")(layers.Dropout(0.2)(x)))


def main(folder: Path) -> None:
    import keras
    from sklearn.datasets import load_digits  # type: ignore[import-untyped]

    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    train, given, unseen = np.split(np.random.default_rng(0).permutation(len(images)), [800, 1300])
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        keras.utils.set_random_seed(0)
        model = _classifier(name)
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(images[train], labels[train], epochs=15, verbose=0)
        model.export(str(folder / name), verbose=False)
        np.save(folder / f"{name}.npy", model(images[unseen], training=False))
    np.savez(folder / "data.npz", image=images[given])
    np.savez(folder / "unseen.npz", image=images[unseen], label=labels[unseen])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
