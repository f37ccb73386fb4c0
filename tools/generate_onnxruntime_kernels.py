"""Writes what the installed ONNX Runtime's CPU provider runs: python tools/generate_onnxruntime_kernels.py

A row is a registered kernel, with the opsets that it serves and the types that it takes for each type variable. Where
an operator has a function body, the runtime spells it out for the types that have no kernel. Whether that works
depends on the model's opset, so each such case is tried, on a node from ONNX's backend tests.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import onnx
import onnxruntime
from generate_operators import NUMBERS, SOURCE, all_schemas, mask, variable_of
from onnx import defs, helper
from onnxruntime.capi import _pybind_state as runtime

sys.path.append(str(SOURCE.parent / "tests/support"))
import backend  # noqa: E402

FLOAT32, FLOAT16 = 1 << NUMBERS["float"], 1 << NUMBERS["float16"]
FLOATS = sum(1 << NUMBERS[name] for name in ("float", "float16", "bfloat16", "double"))
Masks = tuple[int, ...]  # For each type variable, the element types that it may stand for.


def loads(model: onnx.ModelProto, opset: int) -> bool:
    model.ClearField("opset_import")
    model.opset_import.append(helper.make_opsetid("", opset))
    model.ir_version = 10
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    except (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.NotImplemented):
        return False
    return True


def newest_opset() -> int:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    model = helper.make_model(helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y]))
    return next(opset for opset in range(defs.onnx_opset_version(), 0, -1) if loads(model, opset))


def allowed(schema: defs.OpSchema) -> Masks:
    return tuple(mask(constraint.allowed_type_strs) for constraint in schema.type_constraints)


def has_body(schema: defs.OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def registered(schema: defs.OpSchema, kernels: list[Any]) -> Iterator[Masks]:
    for kernel in kernels:
        first, last = kernel.version_range
        # An open-ended kernel serves only the version that it was written for.
        if first != schema.since_version and not first < schema.since_version <= last < 1000:
            continue
        masks = list(allowed(schema))
        for formal in (*schema.inputs, *schema.outputs):
            listed = kernel.type_constraints.get(formal.type_str) or kernel.type_constraints.get(formal.name)
            if listed is not None and (variable := variable_of(schema, formal)) >= 0:
                masks[variable] &= mask(listed)
        yield tuple(masks)


def with_casts(schema: defs.OpSchema, masks: Masks) -> Masks:
    """The runtime casts float16 to float32 around a kernel that lacks it, if an input has that type."""
    read = {variable_of(schema, formal) for formal in schema.inputs}
    return tuple(
        types | (most & FLOAT16 if types & FLOAT32 and variable in read else 0)
        for variable, (types, most) in enumerate(zip(masks, allowed(schema), strict=True))
    )


def samples_by_operator() -> dict[str, list[onnx.ModelProto]]:
    """Models of one node: those with the fewest attributes first, and of those the ones with the most inputs."""
    samples = defaultdict(list)
    for case in backend.cases():
        if len(case.encoded) < 4096 and len((model := case.model()).graph.node) == 1:
            samples[model.graph.node[0].op_type].append(model)
    for models in samples.values():
        models.sort(key=lambda model: (len(model.graph.node[0].attribute), -len(model.graph.input)))
    return samples


def adapted(sample: onnx.ModelProto, schema: defs.OpSchema, element: int) -> tuple[onnx.ModelProto, Masks] | None:
    """The sample with `element` as the type of its data, and the types that it then stands for; None if unfit."""
    model = onnx.load_from_string(sample.SerializeToString())
    node, graph = model.graph.node[0], model.graph
    del node.input[max(schema.max_input, 0) :]  # Older versions have these as attributes, with defaults.
    given = {attribute.name for attribute in node.attribute}
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    if not required <= given <= schema.attributes.keys() or len(node.output) > schema.max_output:
        return None
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.output)}
    old = types[node.input[0]].elem_type
    masks = [most & ~FLOATS | most & (1 << element if most >> element & 1 else FLOATS) for most in allowed(schema)]
    for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
        for name, formal in zip(names, formals, strict=False):
            if not name or (variable := variable_of(schema, formal)) < 0:
                continue
            if types[name].elem_type == old and allowed(schema)[variable] >> element & 1:
                types[name].elem_type = element
                masks[variable] = masks[variable] & 1 << element if variable == 0 else masks[variable]
            else:
                masks[variable] = allowed(schema)[variable]
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    return model, tuple(masks)


def spelt_out(schema: defs.OpSchema, opset: int, native: list[Masks], samples: list[onnx.ModelProto]) -> list[Masks]:
    data = variable_of(schema, schema.inputs[0])
    if data < 0 or not mask(schema.inputs[0].types):
        return [allowed(schema)]
    rows = []
    for element in NUMBERS.values():
        if not allowed(schema)[data] >> element & 1 or any(masks[data] >> element & 1 for masks in native):
            continue
        trials = [trial for sample in samples[:8] if (trial := adapted(sample, schema, element))]
        if not trials:  # There is nothing to try, so the runtime's other ways decide.
            return [with_casts(schema, masks) for masks in native] or [allowed(schema)]
        rows += [masks for model, masks in trials[:1] if loads(model, opset)]
    return rows


def merged(rows: list[Masks]) -> list[Masks]:
    """Rows that differ in one variable alone become one."""
    for variable in range(len(rows[0]) if rows else 0):
        unions: dict[Masks, int] = defaultdict(int)
        for masks in rows:
            unions[masks[:variable] + masks[variable + 1 :]] |= masks[variable]
        rows = [(*rest[:variable], union, *rest[variable:]) for rest, union in unions.items()]
    return sorted(rows)


def table(newest: int) -> Iterator[str]:
    kernels, samples = defaultdict(list), samples_by_operator()
    for kernel in runtime.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[kernel.domain, kernel.op_name].append(kernel)
    for (domain, name), versions in groupby(all_schemas(), lambda schema: (schema.domain, schema.name)):
        for schema, following in pairwise([*versions, None]):
            native = list(registered(schema, kernels[domain, name]))
            by_opset = {}
            for opset in range(schema.since_version, following.since_version if following else newest + 2):
                if name == "Constant":  # The runtime makes an initializer of it.
                    rows = [allowed(schema)]
                elif has_body(schema) and opset >= 7 and schema.since_version <= newest:
                    rows = native + spelt_out(schema, min(opset, newest), native, samples[name])
                else:
                    rows = [with_casts(schema, masks) for masks in native]
                by_opset[opset] = merged(rows)
            for rows, run in groupby(by_opset, by_opset.get):
                opsets = list(run)
                for masks in rows:
                    yield f'{{"{domain}", "{name}", {opsets[0]}, {opsets[-1]}, {{{", ".join(map(hex, masks))}}}}},\n'


def main() -> None:
    newest = newest_opset()
    (SOURCE / "target/onnxruntime_kernels.inc").write_text(
        f"// Generated by tools/generate_onnxruntime_kernels.py from onnxruntime {onnxruntime.__version__}. "
        f"Do not edit.\nconstexpr int kNewestRuntimeOpset = {newest};\n"
        f"constexpr Kernel kCpuKernels[] = {{\n{''.join(table(newest))}}};\n"
    )


if __name__ == "__main__":
    main()
