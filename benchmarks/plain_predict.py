"""Prediction with plain Keras, as a script: a saved model, an input and an output CSV file."""

import sys
import time

import keras
import pandas as pd
import tensorflow as tf


def main(model_file: str, texts_file: str, output_file: str) -> None:
    """Print the seconds that `model.predict` alone took."""
    model, table = keras.saving.load_model(model_file), pd.read_csv(texts_file)
    start_time = time.perf_counter()
    batches = tf.data.Dataset.from_tensor_slices(table["text"].tolist()).batch(64)
    table["logit"] = model.predict(batches, verbose=0)[:, 0]
    predict_seconds = time.perf_counter() - start_time
    table.to_csv(output_file)
    print(predict_seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
