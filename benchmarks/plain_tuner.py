"""The trials of `tuner.toml`, as one would write them with keras-tuner alone.

Its arguments are the study file, the directory of the texts, and a working directory.
"""

import sys
import tomllib
from pathlib import Path

import keras
import keras_tuner
import pandas as pd
import tensorflow as tf

CELLS = {"simple_rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}


def main(study_path: Path, data_directory: Path, work_directory: Path) -> None:
    """Run the grid search of `study_path`, then evaluate and save the best model."""
    study = tomllib.loads(study_path.read_text())
    fixed, compare = study["fixed"], study["compare"]
    train, validation, test = (
        tf.data.Dataset.from_tensor_slices((rows["text"].tolist(), rows["label"].to_numpy()))
        for rows in (
            pd.read_parquet(data_directory / f"{p}.parquet")
            for p in ("train", "validation", "test")
        )
    )
    train = train.shuffle(10_000)
    train, validation, test = (
        split.batch(fixed["batch_size"]).prefetch(tf.data.AUTOTUNE)
        for split in (train, validation, test)
    )
    vectorizer = keras.layers.TextVectorization(fixed["vocab_size"])
    vectorizer.adapt(train.map(lambda text, _: text))

    def build_model(space: keras_tuner.HyperParameters) -> keras.Model:
        layer = CELLS[space.Choice("cell", compare["cell"])](fixed["units"])
        bidirectional = space.Choice("bidirectional", compare["bidirectional"])
        model = keras.Sequential(
            [
                keras.Input((), dtype="string"),
                vectorizer,
                keras.layers.Embedding(fixed["vocab_size"], fixed["embedding_dim"], mask_zero=True),
                keras.layers.Bidirectional(layer) if bidirectional else layer,
                keras.layers.Dense(1, "sigmoid"),
            ]
        )
        optimizer = keras.optimizers.Adam(fixed["learning_rate"], global_clipnorm=1.0)
        model.compile(optimizer, "binary_crossentropy", metrics=["accuracy"])
        return model

    tuner = keras_tuner.GridSearch(build_model, "val_accuracy", directory=str(work_directory))
    tuner.search(train, validation_data=validation, epochs=fixed["epochs"], verbose=0)
    [best_model] = tuner.get_best_models()
    best_model.evaluate(test, verbose=0)
    best_model.save(work_directory / "best.keras")
    print(sum(trial.status == "COMPLETED" for trial in tuner.oracle.trials.values()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
