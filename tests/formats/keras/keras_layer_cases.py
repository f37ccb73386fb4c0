"""A model of each built-in Keras layer, with its usual options."""

from dataclasses import dataclass

import numpy as np
from tensorflow_oracle import integers, normal, tf

keras, layers = tf.keras, tf.keras.layers


@dataclass
class Case:
    layer: str
    make: object
    """Gives the layer, or a function of the model's inputs."""
    feed: list

    @property
    def augments(self):
        return self.layer.startswith("Rand") or self.layer in (
            "AugMix",
            "CutMix",
            "Equalization",
            "MixUp",
            "Mosaic",
            "Solarization",
        )

    def model(self):
        dtypes = ["string" if each.dtype == object else each.dtype.name for each in self.feed]
        inputs = [
            keras.Input(each.shape[1:], dtype=dtype, name=f"x{i}")
            for i, (each, dtype) in enumerate(zip(self.feed, dtypes, strict=True))
        ]
        model = keras.Model(inputs if len(inputs) > 1 else inputs[0], self.make()(*inputs))
        for weight in model.weights:
            if weight.dtype == "float32" and self.layer != "Normalization":
                values = normal(*weight.shape) / 2
                weight.assign(np.abs(values) if "variance" in weight.name else values)
        return model


CASES = {}
ROWS, STEPS, IMAGE, VOLUME = normal(2, 4), normal(2, 6, 3), normal(2, 6, 8, 4), normal(2, 4, 6, 4, 2)
PICTURE = integers(0, 256, 2, 8, 8, 3, dtype="float32")
IDS = np.int32([[3, 1, 2, 0, 0], [4, 0, 7, 1, 0]])
WORDS = np.array([["b", "zebra", "a"], ["", "c", "é"]], object)
TEXTS = np.array([["The cat, the DOG!"], ["  a\tcat's  hat "]], object)


def add(layer, variant, make, *feed):
    CASES[f"{layer} {variant}".strip()] = Case(layer, make, list(feed))


def case(names, feed, *arguments, variant="", **options):
    for name in names.split():
        add(name, variant, lambda name=name: getattr(layers, name)(*arguments, **options), feed)


def merging(name, *feed, variant="", **options):
    add(name, variant, lambda: lambda *inputs: getattr(layers, name)(**options)(list(inputs)), *feed)


def add_core():
    case("Dense", STEPS, 5, "gelu")
    case("TernaryDense", STEPS, 5)
    case("ThresholdedReLU", STEPS, 0.5)
    case("EinsumDense", STEPS, "abc,cde->abde", (None, 2, 4), bias_axes="de")
    case("Embedding ReversibleEmbedding", IDS, 8, 3)
    case("Identity Flatten ELU LeakyReLU PReLU ReLU Softmax Masking ActivityRegularization", STEPS)
    case("ReLU", STEPS, 1.0, 0.1, 0.2, variant="with limits")
    names = [name for name in dir(keras.activations) if name.islower() and not name.startswith("_")]
    names = sorted(set(names) - {"get", "serialize", "deserialize", "threshold"})
    add("Activation", "", lambda: lambda x: [layers.Activation(name)(x) for name in names], ROWS)
    add("Lambda", "", lambda: layers.Lambda(lambda x: x * 2), ROWS)
    add("TimeDistributed", "", lambda: layers.TimeDistributed(layers.Dense(2)), STEPS)
    add("SpectralNormalization", "", lambda: layers.SpectralNormalization(layers.Dense(2)), ROWS)
    add("Pipeline", "", lambda: layers.Pipeline([layers.Rescaling(0.5), layers.CenterCrop(4, 4)]), PICTURE)
    case("Dropout AlphaDropout GaussianDropout GaussianNoise SpatialDropout1D", STEPS, 0.3)
    case("SpatialDropout2D", IMAGE, 0.3)
    case("SpatialDropout3D", VOLUME, 0.3)
    case("BatchNormalization LayerNormalization RMSNormalization UnitNormalization", IMAGE)
    case("GroupNormalization", IMAGE, 2)
    case("Reshape", STEPS, (-1, 2))
    case("Permute", STEPS, (2, 1))
    case("RepeatVector", ROWS, 3)
    for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
        merging(name, STEPS, normal(2, 6, 3))
    merging("Dot", STEPS, normal(2, 6, 3), axes=2, normalize=True)
    merging("Attention", STEPS, normal(2, 4, 3), use_scale=True)
    merging("AdditiveAttention", STEPS, normal(2, 4, 3))
    add("MultiHeadAttention", "", lambda: lambda x: layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x), STEPS)
    add(
        "MultiHeadAttention",
        "causal",
        lambda: lambda x: layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
        STEPS,
    )
    add("GroupQueryAttention", "", lambda: lambda x: layers.GroupQueryAttention(4, 4, 2)(x, x), STEPS)


def add_spatial():
    for rank, x in enumerate((STEPS, IMAGE, VOLUME), 1):
        case(f"Conv{rank}D Conv{rank}DTranspose", x, 4, 3, strides=2, padding="same", activation="relu")
        case(f"MaxPooling{rank}D AveragePooling{rank}D", x, 3, 2, "same")
        case(f"AdaptiveMaxPooling{rank}D AdaptiveAveragePooling{rank}D", x, 3 if rank == 1 else (3,) * rank)
        case(f"GlobalMaxPooling{rank}D GlobalAveragePooling{rank}D", x)
        case(f"Cropping{rank}D ZeroPadding{rank}D UpSampling{rank}D", x, 1 + (rank == 1))
        case(
            f"ConvLSTM{rank}D",
            np.stack([x, -x, x / 2], 1),
            2,
            3,
            padding="same",
            dropout=0.2,
            return_sequences=rank == 2,
        )
    for rank, x in enumerate((STEPS, IMAGE), 1):
        case(f"SeparableConv{rank}D", x, 4, 3, depth_multiplier=2)
        case(f"DepthwiseConv{rank}D", x, 3, strides=2, padding="same")
    case("Conv1D", STEPS, 4, 2, variant="causal", padding="causal", dilation_rate=2)
    case("Conv2D", IMAGE, 4, 3, variant="grouped", groups=2)
    case("UpSampling2D", IMAGE, 2, variant="bilinear", interpolation="bilinear")


def masked(make):
    return lambda: lambda ids: make()(layers.Embedding(8, 3, mask_zero=True)(ids))


def add_recurrent():
    case("LSTM GRU SimpleRNN", STEPS, 4, dropout=0.2, recurrent_dropout=0.1)
    case("LSTM GRU SimpleRNN", STEPS, 4, variant="states", return_sequences=True, return_state=True, go_backwards=True)
    case("GRU", STEPS, 4, variant="reset before", reset_after=False)
    for name in ("LSTM", "GRU", "SimpleRNN"):
        kind, cell = getattr(layers, name), getattr(layers, f"{name}Cell")
        add(name, "masked", masked(lambda kind=kind: kind(4, return_sequences=kind is not layers.GRU)), IDS)
        add(f"{name}Cell", "", lambda cell=cell: layers.RNN(cell(4)), STEPS)
    add("RNN", "", lambda: layers.RNN(layers.GRUCell(4), unroll=True), STEPS)
    add("StackedRNNCells", "", lambda: layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)]), STEPS)
    add("Bidirectional", "", lambda: layers.Bidirectional(layers.GRU(4)), STEPS)
    add("Bidirectional", "masked", masked(lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True))), IDS)


def add_features():
    case("Normalization", ROWS, mean=[0, 1, 2, 3], variance=[1, 2, 3, 4])
    case("Discretization", ROWS, [-0.5, 0, 1])
    case("Discretization", ROWS, [-0.5, 0, 1], variant="one_hot", output_mode="one_hot")
    for mode in ("one_hot", "multi_hot", "count"):
        case("CategoryEncoding", IDS, 8, mode, variant=mode)
    for mode in ("int", "one_hot", "multi_hot", "count"):
        case("IntegerLookup", IDS.astype("int64"), variant=mode, vocabulary=[7, 1, 3], output_mode=mode)
        case("StringLookup", WORDS, variant=mode, vocabulary=["a", "b", "é"], output_mode=mode)
    case("IntegerLookup", IDS.astype("int64"), variant="buckets", vocabulary=[7, 1], num_oov_indices=3, mask_token=0)
    case("StringLookup", IDS.astype("int64"), variant="inverse", vocabulary=["a", "b", "é"], invert=True)
    case("StringLookup", WORDS, variant="masked", vocabulary=["a", "b"], mask_token="")
    case("Hashing", IDS, 4)
    merging("HashedCrossing", IDS[:, :1], IDS[:, 1:2], num_bins=4)
    words = {"vocabulary": ["the", "cat", "cats", "a"]}
    case("TextVectorization", TEXTS, output_sequence_length=6, **words)
    case("TextVectorization", TEXTS, variant="ragged", **words)
    for mode in ("multi_hot", "count"):
        case("TextVectorization", TEXTS, variant=mode, output_mode=mode, **words)
    case("TextVectorization", TEXTS, variant="tf_idf", output_mode="tf_idf", idf_weights=[0.1, 0.2, 0.3, 0.4], **words)
    case("TextVectorization", TEXTS, variant="ngrams", ngrams=2, **words)
    case("TextVectorization", TEXTS, variant="characters", split="character", **words)
    case("StringLookup", WORDS, variant="buckets", vocabulary=["a", "b"], num_oov_indices=2)
    case("MelSpectrogram", normal(2, 200), 64, 32, num_mel_bins=8)
    case("STFTSpectrogram", normal(2, 200, 1), frame_length=32, frame_step=16, window=None)


def add_images():
    case("Rescaling", PICTURE, 1 / 255, -0.5)
    case("Resizing CenterCrop RandomCrop", PICTURE, 5, 6)
    case("Resizing", PICTURE, 4, 6, variant="cropped", crop_to_aspect_ratio=True, interpolation="nearest")
    case("AutoContrast Solarization AugMix CutMix MixUp Mosaic RandAugment RandomFlip", PICTURE)
    case("RandomColorJitter RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale", PICTURE)
    case("RandomInvert RandomPerspective RandomShear ContrastLimitedAdaptiveHistogramEqualization", PICTURE)
    case("RandomBrightness RandomColorDegeneration RandomContrast RandomHue RandomRotation", PICTURE, 0.2)
    case("RandomSaturation RandomSharpness RandomZoom RandomHeight RandomWidth", PICTURE, 0.2)
    add("Equalization", "", lambda: layers.Pipeline([layers.Equalization(bins=4), layers.Rescaling(1)]), PICTURE)
    case("RandomTranslation", PICTURE, 0.2, 0.2)
    case("RandomPosterization MaxNumBoundingBoxes", PICTURE, 4)


add_core()
add_spatial()
add_recurrent()
add_features()
add_images()
