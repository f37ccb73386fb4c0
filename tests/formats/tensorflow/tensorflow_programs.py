"""Functions of a matrix with three columns, for the operators that cannot stand alone in a graph."""

import numpy as np
from tensorflow_oracle import normal, tf, v1

ops = tf.raw_ops
WEIGHTS = normal(3, 3)


def branches(x):
    def positive():
        shared = tf.tanh(x)
        return shared + 1, tf.cond(tf.reduce_max(x) > 2, lambda: shared * 2, lambda: tf.ones([1, 3]))

    return tf.cond(tf.reduce_sum(x) > 0, positive, lambda: (-x, x))


def one_predicate_twice(x):
    test = tf.reduce_sum(x) > 0
    y = tf.cond(test, lambda: x + 1, lambda: x * 2)
    return tf.cond(test, lambda: tf.cond(test, lambda: y * y, lambda: y), lambda: tf.exp(y))


def constant_branches(x):
    inner = lambda: tf.cond(tf.reduce_max(x) > 2, lambda: tf.constant(1.0), lambda: tf.constant(2.0))  # noqa: E731
    return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: tf.constant(3.0))


def cases(x):
    index = tf.cast(x[0, 0], tf.int32)
    return tf.switch_case(index, [lambda: x + 1, lambda: x * 2, lambda: -x, lambda: x * x])


def counted(x):
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0] - 2, lambda i, h: (i + 1, tf.tanh(h @ WEIGHTS)), (1, x))


def until_large(x):
    return tf.while_loop(lambda _, h: tf.reduce_sum(h * h) < 40, lambda n, h: (n + 1, h * 1.5), (0, x))


def growing(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.concat([h, x], 0)), (0, x[:1]), shapes)[1]


def nested(x):
    def outer(i, h):
        def inner(j, g):
            return j + 1, tf.cond(j % 2 > 0, lambda: g + x, lambda: tf.sin(g))

        return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, h))[1]

    loop = lambda: tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]  # noqa: E731
    return tf.cond(tf.reduce_sum(x) > 0, loop, lambda: x)


def mapped(x):
    return tf.map_fn(lambda row: row * tf.reduce_sum(row), x), tf.scan(lambda a, b: a * 0.5 + b, x, reverse=True)


def partly_written(x):
    array = tf.TensorArray(tf.float32, 7, element_shape=[3])
    body = lambda i, a: (i + 1, a.write(i, tf.reshape(x[i], [3])))  # noqa: E731
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].stack()


def ragged(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    array = tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x[: i + 1])), (0, array))[1]
    return array.concat(), array.size()


def filtered(x):
    def body(i, a):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: a.write(a.size(), tf.reshape(x[i], [3])), lambda: a)

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].stack()


def joined_rows(x):
    def body(i, a):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: a.write(a.size(), x[: i + 1]), lambda: a)

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[None, 3], infer_shape=False)
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].concat()


def read_back(x):
    array = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(0, x)
    array = tf.while_loop(lambda i, _: i < 4, lambda i, a: (i + 1, a.write(i, a.read(i - 1) * x)), (1, array))[1]
    return array.gather([3, 1]), array.read(2)


def scattered(x):
    return tf.TensorArray(tf.float32, 2).scatter([1, 0], x[:2]).stack()


def cut_and_joined(x):
    array = tf.TensorArray(tf.float32, 3, infer_shape=False).split(x, [1, 0, tf.shape(x)[0] - 1])
    return array.concat(), array.size()


def padded_rows(x):
    """Only `ensure_shape` tells the size of the items, which a loop that never runs does not see."""

    def pad_or_clip(row):
        kept = tf.boolean_mask(row, row > 0)
        n = tf.size(kept)
        return tf.ensure_shape(tf.cond(n > 2, lambda: kept[:2], lambda: tf.pad(kept, [[0, 2 - n]])), [2])

    return tf.map_fn(pad_or_clip, x)


PROGRAMS = [branches, one_predicate_twice, constant_branches, cases, counted, until_large, growing, nested, mapped]
PROGRAMS += [partly_written, ragged, filtered, joined_rows, read_back, scattered, cut_and_joined, padded_rows]


def list_operators(x):
    item = {"element_dtype": tf.float32, "element_shape": [3]}
    pushed = ops.TensorListPushBack(input_handle=ops.EmptyTensorList(max_num_elements=-1, **item), tensor=x[0])
    rows = ops.TensorListFromTensor(tensor=x, element_shape=[3])
    rest, last = ops.TensorListPopBack(input_handle=rows, **item)
    lists = [pushed, rest, *(ops.TensorListResize(input_handle=rows, size=size) for size in (0, 2, 7))]
    lists.append(ops.TensorListScatter(tensor=x[:2], indices=[3, 1], element_shape=[3]))
    lists.append(ops.TensorListScatterV2(tensor=x[:2], indices=[0, 1], element_shape=[3], num_elements=4))
    lists.append(ops.TensorListScatterIntoExistingList(input_handle=rows, tensor=x[:2], indices=[5, 0]))
    joined = ops.TensorListConcatV2(input_handle=rows, leading_dims=np.zeros(0, "int64"), **item)
    older = ops.TensorListConcat(input_handle=rows, **item)
    return last, *joined, *older, [ops.TensorListStack(input_handle=each, **item) for each in lists]


def variable_writes(x):
    """Each variable is set before it is read, so none is state."""
    rows, places = {"indices": [2, 0], "updates": x[:2]}, {"indices": [[1, 2], [0, 0]], "updates": x[0, :2]}
    writes = [(f"ResourceScatter{kind}", rows) for kind in ("Update", "Add", "Sub", "Mul", "Max", "Min")]
    writes += [(f"ResourceScatterNd{kind}", places) for kind in ("Update", "Add", "Sub")]
    writes += [(f"Assign{kind}VariableOp", {"value": x * 2}) for kind in ("Add", "Sub")]
    writes += [("ResourceStridedSliceAssign", {"begin": [1], "end": [3], "strides": [1], "value": x[:2]})]
    results = []
    for name, operands in writes:
        handle = ops.VarHandleOp(dtype=tf.float32, shape=[None, 3], shared_name=name)
        port = "ref" if "Nd" in name or "Slice" in name else "resource"
        with tf.control_dependencies([ops.AssignVariableOp(resource=handle, value=x)]):
            write = getattr(ops, name)(**{port: handle}, **operands)
        with tf.control_dependencies([write]):
            results.append(ops.ReadVariableOp(resource=handle, dtype=tf.float32))
    with tf.control_dependencies([write]):
        results.append(ops.VariableShape(input=handle))
        results.append(ops.ResourceGather(resource=handle, indices=[2, 0], dtype=tf.float32))
        results.append(ops.ResourceGatherNd(resource=handle, indices=[[2, 1]], dtype=tf.float32))
    return results


def older_variable_writes(x):
    added, taken = (
        ops.Assign(ref=make(shape=[5, 3], dtype=tf.float32), value=x) for make in (ops.Variable, ops.VariableV2)
    )
    return ops.AssignAdd(ref=added, value=x * 2) * 1, ops.AssignSub(ref=taken, value=x * 3) * 1


def certain_draws(x):
    """What random numbers give for sure."""
    shape = tf.shape(x)
    likeliest = tf.random.categorical(tf.zeros_like(x[:, :1]) + [-np.inf, 0], 2)
    whole = tf.random.uniform(shape, -4, -3, tf.int32)
    return tf.floor(tf.random.uniform(shape)), tf.math.is_nan(tf.random.normal(shape)), whole, likeliest


def with_effects(x):
    with tf.control_dependencies([tf.Assert(True, [x]), tf.no_op(), ops.PrintV2(input="", end="")]):
        return tf.function(tf.sin)(x)


def effects_in_control_flow(x):
    """These make the stateful forms of the operators."""
    step = tf.function(with_effects, autograph=False)
    y = tf.cond(tf.size(x) > 3, lambda: step(x), lambda: x)
    y = tf.switch_case(tf.rank(x) - tf.size(x) % 2, [lambda: y, lambda: step(y), lambda: -y])
    return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, step(h)), (0, y))[1]


def table_lookups(x):
    """The first value is past 2^53."""
    keys, results = tf.cast(tf.where(tf.abs(x) < 9, x * 2, 0), tf.int64), []
    for values, default in (([2**60 + 1, -1, 3], -7), (["a", "", "é"], "?"), ([0.5, np.nan, -np.inf], 2.0)):
        default = tf.constant(default, tf.int64 if default == -7 else None)
        entries = tf.lookup.KeyValueTensorInitializer([0, -1, 2], values, tf.int64, default.dtype)
        table = v1.lookup.StaticHashTable(entries, default)
        results += [table.lookup(keys), table.size()]
    older = ops.HashTable(key_dtype=tf.int64, value_dtype=tf.int64)
    filled = ops.InitializeTable(table_handle=older, keys=np.int64([1, -2]), values=np.int64([5, 6]))
    v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, filled)
    v1.tables_initializer()
    found = ops.LookupTableFind(table_handle=older, keys=keys, default_value=np.int64(0))
    return *results, found, ops.LookupTableSize(table_handle=older)


def complex_parts(x):
    z = tf.complex(x, x[::-1])
    return tf.math.real(z), tf.math.imag(tf.math.conj(z)), tf.abs(z), tf.math.angle(z)


def fourier_transforms(x):
    z, signal = tf.complex(x, x[::-1]), tf.signal
    spectra = [signal.fft(z), signal.ifft(z), signal.rfft(x, [4]), signal.rfft2d(x, [4, 2])]
    square = tf.reshape(z[:3], [3, 3])
    spectra += [signal.fft2d(square), signal.ifft2d(square)]
    return [part(each) for each in spectra for part in (tf.math.real, tf.math.imag)], signal.irfft(z, [4])


def dequantized(x):
    steps = tf.cast(tf.where(tf.abs(x) < 4, tf.abs(x) * 60, 255), tf.uint8)
    modes = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    return [ops.Dequantize(input=tf.bitcast(steps, tf.quint8), min_range=-1.3, max_range=0.9, mode=m) for m in modes]


def removed_operators(x):
    """TensorFlow no longer runs these operators. It runs their successors, in whose place `aged` puts them."""
    sides = zip(("t", "m", "v", "beta", "gamma"), (x[None, None], *np.abs(normal(4, 3))), strict=True)
    normalized = tf.nn.batch_norm_with_global_normalization(*(tf.identity(v, name) for name, v in sides), 0.01, True)
    best = ops.TopKV2(input=x, k=2, name="TopK")
    return tf.identity(normalized, "BatchNormWithGlobalNormalization"), *best, tf.identity(x, "RefIdentity")


def aged(graph_def):
    for node in graph_def.node:
        if node.name == "TopK":
            node.op, node.attr["k"].i = node.name, 2
            del node.input[1], node.attr["Tk"], node.attr["index_type"]
        elif node.name == "BatchNormWithGlobalNormalization":
            node.op, node.input[:] = node.name, ["t", "m", "v", "beta", "gamma"]
            node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.01, True
        elif node.name == "RefIdentity":
            node.op = node.name
    return graph_def


STRAIGHT_PROGRAMS = [list_operators, variable_writes, older_variable_writes, certain_draws, table_lookups]
STRAIGHT_PROGRAMS += [
    with_effects,
    effects_in_control_flow,
    complex_parts,
    fourier_transforms,
    dequantized,
    removed_operators,
]
