"""Cases for TensorFlow's layers, and its operators on images and speech."""

import itertools

import numpy as np
from tensorflow_cases import Fed, case, fed, ints, x
from tensorflow_oracle import normal, tf


def add_convolutions():
    for padding, stride, size in itertools.product(("SAME", "VALID"), (1, 2), (6, 7)):
        window = {"strides": [1, stride, stride, 1], "padding": padding}
        image = x(2, size, 8, 4)
        case("Conv2D DepthwiseConv2dNative", input=image, filter=normal(3, 2, 4, 2), **window)
        case("MaxPool MaxPoolV2", input=image, ksize=[1, 3, 2, 1], **window)
        case("AvgPool", value=image, ksize=[1, 3, 2, 1], **window)
        case("ExtractImagePatches", images=image, ksizes=[1, 3, 2, 1], rates=[1, 1, 2, 1], **window)
        case("Dilation2D", input=image, filter=normal(3, 2, 4), rates=[1, 1, 2, 1], **window)
        case("Conv", input=image, filter=normal(3, 2, 4, 2), **window)
        for whole in (False, True):
            case("MaxPoolWithArgmax", input=image, ksize=[1, 3, 2, 1], include_batch_in_index=whole, **window)
        mirrored = {
            "input": x(1, size, 8, 4),
            "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]],
            "filter": normal(3, 2, 4, 2),
            **window,
        }
        case("FusedPadConv2D", mode="REFLECT", **mirrored)
        case("FusedResizeAndPadConv2D", size=[9, 5], mode="SYMMETRIC", resize_align_corners=stride == 1, **mirrored)
        rows, columns = (-(-(n - (k - 1) * (padding == "VALID")) // stride) for n, k in ((size, 3), (8, 2)))
        backwards = {"filter": normal(3, 2, 4, 2), **window}
        for sizes in ([2, size, 8, 4], ints([2, size, 8, 4])):
            case("Conv2DBackpropInput", input_sizes=sizes, out_backprop=x(2, rows, columns, 2), **backwards)
        case(
            "DepthwiseConv2dNativeBackpropInput",
            input_sizes=[2, size, 8, 4],
            out_backprop=x(2, rows, columns, 8),
            **backwards,
        )
    plain = {"input": x(1, 7, 8, 4), "strides": [1, 1, 1, 1]}
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
    case("Conv2D", filter=normal(3, 2, 4, 2), dilations=[1, 2, 3, 1], padding="SAME", **plain)
    case("Conv2D DepthwiseConv2dNative", filter=normal(3, 2, 4, 2), **explicit, **plain)
    case("Conv2D", input=x(1, 5, 4, 4), filter=normal(2, 2, 2, 6), strides=[1] * 4, padding="SAME")
    case("Conv2D", filter=Fed(normal(3, 2, 4, 2), 4), padding="SAME", **plain)
    case("MaxPool", ksize=[1, 2, 2, 1], **explicit, **plain)
    for padding in ("SAME", "VALID"):
        window = {"strides": [1, 2, 1, 2, 1], "padding": padding}
        case("Conv3D", input=x(1, 5, 4, 6, 2), filter=normal(2, 3, 3, 2, 3), **window)
        case("MaxPool3D AvgPool3D", input=x(1, 5, 4, 6, 2), ksize=[1, 2, 3, 3, 1], **window)
    case(
        "Conv3DBackpropInputV2",
        input_sizes=[1, 4, 4, 6, 2],
        filter=normal(2, 3, 3, 2, 3),
        out_backprop=x(1, 2, 4, 3, 3),
        strides=[1, 2, 1, 2, 1],
        padding="SAME",
    )


def add_layers():
    for layout in ("NHWC", "NCHW"):
        case("BiasAdd", value=x(2, 3, 3, 3), bias=x(3), data_format=layout)
        statistics = {"scale": normal(3), "offset": normal(3), "mean": normal(3), "variance": normal(3) ** 2}
        options = {"data_format": layout, "epsilon": 0.01, **statistics}
        versions = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
        case(versions, 1, x=x(2, 3, 3, 3), is_training=False, **options)
        case("FusedBatchNormV3", 3, x=x(2, 3, 3, 3), **options)
        case("FusedBatchNormV3", 1, x=x(1, 3, 3, 3), **options)
    case("FusedBatchNormV3", 1, x=x(2, 3, 3, 3, dtype="float16"), is_training=False, **statistics)
    case("BiasAddV1", value=x(2, 3), bias=x(3))
    case("LRN", input=x(1, 2, 2, 7), depth_radius=2, bias=2.0, alpha=0.3, beta=0.7)
    case("SoftmaxCrossEntropyWithLogits", features=x(2, 3), labels=fed([[0.2, 0.8, 0], [0, 0, 1]]))
    case("SparseSoftmaxCrossEntropyWithLogits", features=x(2, 3), labels=ints([2, 0]))
    case("SpaceToDepth DepthToSpace", input=x(2, 4, 6, 8), block_size=2)
    case("SpaceToBatchND", input=x(2, 5, 4, 3), block_shape=[3, 2], paddings=[[1, 0], [0, 2]])
    case("SpaceToBatchND", input=x(2, 5, 3), block_shape=[2], paddings=ints([[1, 0]]))
    case("BatchToSpaceND", input=x(12, 2, 3, 2), block_shape=[3, 2], crops=ints([[1, 0], [0, 2]]))
    case("SpaceToBatch", input=x(1, 3, 4, 2), block_size=2, paddings=[[1, 0], [0, 0]])
    case("BatchToSpace", input=x(4, 2, 2, 2), block_size=2, crops=[[1, 0], [0, 0]])


def add_cells():
    weights = {"w": normal(5, 12), "wci": normal(3), "wcf": normal(3), "wco": normal(3), "b": normal(12)}
    for options in ({}, {"use_peephole": True, "cell_clip": 0.4}):
        options |= {"cs_prev": x(2, 3), "h_prev": x(2, 3), **weights}
        case("LSTMBlockCell", x=x(2, 2), **options)
        case("BlockLSTM BlockLSTMV2", seq_len_max=ints(4, "int64"), x=x(4, 2, 2), **options)
    case("GRUBlockCell", x=x(2, 2), h_prev=x(2, 3), w_ru=normal(5, 6), w_c=normal(5, 3), b_ru=normal(6), b_c=normal(3))


def add_quantisation():
    versions = "QuantizeAndDequantizeV2 QuantizeAndDequantizeV4"
    for given, signed in itertools.product((False, True), repeat=2):
        options = {
            "range_given": given,
            "signed_input": signed,
            "num_bits": 5,
            "input": Fed(np.abs(normal(2, 9)) - signed),
        }
        case(f"{versions} QuantizeAndDequantizeV3", input_min=-1.1 * signed, input_max=0.7, **options)
        per_row = {"input_min": [-1.0, -0.2], "input_max": [0.5, 2.0], "axis": 0, **options, "range_given": True}
        case("QuantizeAndDequantizeV3", narrow_range=True, **per_row)
        case(versions, input_min=-1.0, input_max=2.0, round_mode="HALF_UP", **options)
    for mode, dtype in itertools.product(("MIN_COMBINED", "MIN_FIRST", "SCALED"), (tf.quint8, tf.qint8)):
        case(
            "Dequantize",
            input=np.array([0, 1, 77, 127], dtype.as_numpy_dtype),
            min_range=-1.3,
            max_range=0.9,
            mode=mode,
        )


def add_images():
    for (corners, centres), size in itertools.product(
        ((False, False), (True, False), (False, True)), ([9, 4], ints([3, 12]))
    ):
        sampling = {"images": x(2, 5, 6, 2), "size": size, "align_corners": corners, "half_pixel_centers": centres}
        case("ResizeBilinear ResizeNearestNeighbor", **sampling)
        case("ResizeBicubic", tolerance=1e-2, **sampling)
    case("ResizeBilinear ResizeNearestNeighbor", images=x(1, 2, 3, 1, dtype="uint8"), size=[4, 6])
    case("ResizeArea", images=x(2, 7, 3, 2), size=ints([3, 8]))
    for kernel, antialias in itertools.product(("triangle", "keyscubic", "lanczos3"), (False, True)):
        moved = {"scale": fed([0.4, 1.7]), "translation": fed([0.3, -2.2]), "antialias": antialias}
        case("ScaleAndTranslate", images=x(2, 9, 4, 2), size=[4, 8], kernel_type=kernel, **moved)
    boxes = fed([[0.1, 0.2, 0.8, 0.9], [-0.3, 0.4, 0.7, 1.4], [0.9, 0.85, 0.2, 0.1], [0, 0, 1, 1]])
    for method, size in itertools.product(("bilinear", "nearest"), ([3, 5], [1, 2])):
        crop = {"crop_size": size, "method": method, "extrapolation_value": 7.0}
        case("CropAndResize", image=x(2, 7, 9, 2), boxes=boxes, box_ind=ints([1, 0, 1, 0]), **crop)
    colours = Fed(np.concatenate([np.abs(normal(1, 9, 3)) % 1, np.float32([[[0, 0, 0], [1, 1, 1], [1, 1, 0]]])], 1))
    case("RGBToHSV HSVToRGB", images=colours)
    case("AdjustHue", images=colours, delta=fed(-0.3))
    case("AdjustSaturation", images=colours, scale=fed(1.7))
    case("AdjustContrastv2", images=x(2, 3, 4, 3), contrast_factor=fed(1.7))
    corners = np.abs(normal(20, 2))
    found = {"boxes": Fed(np.hstack([corners, corners + 1])), "scores": x(20), "max_output_size": 12}
    case("NonMaxSuppression NonMaxSuppressionV2", iou_threshold=0.3, **found)
    unordered = found | {"scores": fed([0.5, np.nan, -np.inf, np.inf, 0.1] * 4)}
    case("NonMaxSuppressionV2", iou_threshold=0.3, **unordered)
    case("NonMaxSuppressionV3", iou_threshold=fed(0.3), score_threshold=fed(0), **found)
    for pad in (False, True):
        limits = {"iou_threshold": 0.3, "score_threshold": -np.inf, "pad_to_max_output_size": pad, **found}
        case("NonMaxSuppressionV4", **limits)
        case("NonMaxSuppressionV5", soft_nms_sigma=0.0, **limits)
        case("NonMaxSuppressionV5", soft_nms_sigma=0.4, **limits | {"score_threshold": 0.1})
    for own, pad in ((1, False), (3, True)):
        corners = np.abs(normal(2, 9, own, 2)) / 2
        limits = {"max_output_size_per_class": 3, "max_total_size": 11, "iou_threshold": 0.3, "score_threshold": 0.1}
        boxes = np.concatenate([corners, corners + 0.5], -1)
        case("CombinedNonMaxSuppression", boxes=boxes, scores=x(2, 9, 3), pad_per_class=pad, clip_boxes=pad, **limits)


def add_speech():
    for squared in (False, True):
        case("AudioSpectrogram", input=x(90, 2), window_size=24, stride=10, magnitude_squared=squared, tolerance=1e-4)
    case("AudioSpectrogram", input=x(32, 1), window_size=32, stride=7, tolerance=1e-4)
    energies = Fed(normal(2, 3, 257) ** 2)
    case("Mfcc", spectrogram=energies, sample_rate=ints(16000))
    limits = {"lower_frequency_limit": 130.0, "upper_frequency_limit": 7000.0, "filterbank_channel_count": 20}
    case("Mfcc", spectrogram=energies, sample_rate=22050, dct_coefficient_count=7, **limits)
    for merge, blank in ((True, -1), (False, 1)):
        steps = {"inputs": x(9, 3, 3), "sequence_length": ints([9, 0, 5])}
        case("CTCGreedyDecoder", merge_repeated=merge, blank_index=blank, **steps)


def add_all():
    add_convolutions()
    add_layers()
    add_cells()
    add_quantisation()
    add_images()
    add_speech()
