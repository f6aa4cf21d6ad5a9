"""Hashes, crosses, n-grams and characters: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import floats, integers, ints, normal, texts

raw, strings = tf.raw_ops, tf.strings
PROSE = "Thé quick brown 狐 jumps\tover the lazy dog 🐕, twice. " * 5
EVERY_LENGTH = texts(*(PROSE[n % 7 :][:n] for n in range(200))).reshape(2, 100)
SPACED = texts(" a b ", "", "\t\n", "xyz é,😀,, w\r", "one;two,")
NUMBERS = np.array([0, -1, 7, 12345, -(10**9), 10**16, 2**63 - 1, -(2**63)])
IDS, WORDS, SPLITS = (
    np.array([[3, 0, -5], [0, 0, 0], [2**40, 7, 0]]),
    texts(*["a", "bb", "é", "d", "ee", "f", "g"]),
    ints(0, 4, 4, 5, 7),
)
ANY_FLOAT = integers(0, 2**32, 300, dtype=np.uint32).view(np.float32)


def hashes(x, buckets=2**62 + 135):
    strong = strings.to_hash_bucket_strong(x, buckets, [2**62 + 5, 133])
    return [strings.to_hash_bucket_fast(x, buckets), strings.to_hash_bucket(x, buckets), strong]


def parts(*tensors):
    return tf.nest.flatten(tensors, expand_composites=True)


def columns(x):
    return [tf.sparse.from_dense(x), x[:, :2], tf.sparse.from_dense(x[::-1] // 2)]


def ngrams(words, splits):
    settings = [([2], 0, False), ([1, 3, 2], -1, False), ([3, 5], 1, True), ([4], 0, True), ([6], 1, True)]
    marks = {"separator": "|", "left_pad": "<", "right_pad": ">>"}
    return [
        raw.StringNGrams(
            data=words,
            data_splits=splits,
            ngram_widths=widths,
            pad_width=pad,
            preserve_short_sequences=short,
            **marks,
        )
        for widths, pad, short in settings
    ]


CASES = {
    "extended_hashes": (hashes, EVERY_LENGTH),
    "extended_hashes_of_nothing": (lambda x: [hashes(x), hashes(x[:0]), hashes(x[0])], texts("")),
    "hashes_of_integers": (lambda x: hashes(strings.as_string(x)), NUMBERS),
    "one_bucket": (lambda x: hashes(x, 1), SPACED),
    "integer_crosses": (
        lambda x: parts(
            tf.sparse.cross_hashed(columns(x), 1000),
            tf.sparse.cross_hashed(columns(x)[:2], hash_key=77),
            tf.sparse.cross_hashed([x, x], 5),
            tf.sparse.cross_hashed(columns(x * 0), 5),
            tf.ragged.cross_hashed([x, tf.RaggedTensor.from_tensor(x, padding=0), columns(x)[2]], 99),
        ),
        IDS,
    ),
    "extended_text_crosses": (
        lambda x, words: parts(tf.sparse.cross_hashed([tf.sparse.from_dense(x), words], 10**6)),
        IDS,
        WORDS[:6].reshape(3, 2),
    ),
    "opset20_joined_crosses": (
        lambda x, words: parts(
            tf.sparse.cross([columns(x)[0], words], separator="+"),
            tf.ragged.cross([words, tf.RaggedTensor.from_tensor(x, padding=0)]),
        ),
        IDS,
        WORDS[:6].reshape(3, 2),
    ),
    "opset20_ngrams": (ngrams, WORDS, SPLITS),
    "opset20_ngrams_of_nothing": (ngrams, WORDS[:0], ints(0, 0, 0)),
    "opset20_split_at_any": (
        lambda x: [
            raw.StringSplit(input=x, delimiter=at, skip_empty=skip)
            for at in (" ", ",; ")
            for skip in (True, False)
        ],
        SPACED,
    ),
    "opset20_floats_as_text": (
        lambda x: [strings.as_string(x, precision=n) for n in (-1, 0, 2, 12)],
        np.concatenate(
            [
                floats(0, -0.0, 0.125, 2.5, 0.9999999, 1e9, -np.inf, np.nan, 3.4e38),
                normal(50) * 99,
                ANY_FLOAT[np.isfinite(ANY_FLOAT)],
            ]
        ),
    ),
    "opset20_extended_split_into_characters": (
        lambda x: parts(strings.unicode_split(x, "UTF-8"), strings.unicode_split(x[1:2], "UTF-8")),
        texts("<é>", "", "a\n😀<>><"),
    ),
    "extended_characters": (
        lambda x: [
            strings.length(x),
            strings.length(x, "UTF8_CHAR"),
            strings.strip(x),
            strings.regex_replace(x, r"(\w)(\w+)", r"\2-\1"),
            strings.regex_replace(x, tf.constant(r"\s*"), "_", replace_global=False),
            raw.UnicodeDecodeWithOffsets(input=x, input_encoding="UTF-8"),
            [
                strings.substr(x[3:], at, count, unit="UTF8_CHAR")
                for at, count in ((0, 3), (4, 99), (-3, 2), (2, -1))
            ],
        ],
        SPACED,
    ),
}
