"""Build the PyTorch half of the corpus: python corpus_torch.py OUTDIR [--fixed] [name ...]

A name is a model (`bert`) or one export of it (`bert-ts`); with none, all are built.
Writes NAME-ts.onnx (TorchScript exporter, opset 17) and NAME-dynamo.onnx (opset 18), each with an
.npz of two differently sized input sets and PyTorch's outputs: `0/in/<name>`, `0/out/<name>`, `1/...`.
With `--fixed`, all sizes are fixed and the batch is 1; the two sets then have batches of 1 and 3.
Weights are seeded random numbers; nothing is downloaded. Existing files are skipped.
With torch 2.13 the dynamo exporter fails on onnx-ir 0.1.12; onnxscript 0.7.2 with onnx-ir 1.1.0 works.
"""

import os
import sys
import time
import warnings
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_OFFLINE", "1")
import numpy as np
import torch
import torchvision.models as tv
import transformers as hf
from torch import nn

OPSET = {"ts": 17, "dynamo": 18}
BATCH, BATCH_SEQ = {0: "batch"}, {0: "batch", 1: "seq"}


class Case:
    """`draw(i)` makes input set i as {name: tensor}; `axes` are the dynamic axes of every input."""

    def __init__(self, model, draw, axes, outputs=("output",), script=False):
        self.model, self.draw, self.axes, self.outputs, self.script = model, draw, axes, list(outputs), script


class Call(nn.Module):
    """Gives a library model positional tensor inputs and plain tensor outputs."""

    def __init__(self, model, fn):
        super().__init__()
        self.model, self.fn = model, fn

    def forward(self, *inputs):
        return self.fn(self.model, *inputs)


def picture(n, size):
    """Coarse blobs plus noise: white noise alone pools to the same features for every image."""
    blobs = nn.functional.interpolate(torch.randn(n, 3, 6, 6), size=(size, size), mode="bilinear")
    return blobs + 0.3 * torch.randn(n, 3, size, size)


def vision(model, size=224):
    return Case(model, lambda i: {"image": picture((2, 1)[i], size)}, BATCH)


def tokens(i):
    n, length = ((2, 16), (3, 37))[i]
    mask = torch.ones(n, length, dtype=torch.long)
    mask[-1, length - 5 :] = 0
    return {"input_ids": torch.randint(3, 1000, (n, length)), "attention_mask": mask}


def text(model, **options):
    return Case(
        Call(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask, **options)[0]), tokens, BATCH_SEQ
    )


def hf_vision(model, size):
    return vision(Call(model, lambda m, x: m(pixel_values=x)[0]), size)


def whisper():
    config = hf.WhisperConfig(
        d_model=384,
        encoder_layers=4,
        encoder_attention_heads=6,
        encoder_ffn_dim=1536,
        decoder_layers=1,
        decoder_attention_heads=6,
    )
    return Case(
        Call(hf.WhisperModel(config).encoder, lambda m, x: m(x)[0]),
        lambda i: {"features": torch.randn((2, 1)[i], 80, 3000)},
        BATCH,
    )


def llama():
    config = hf.LlamaConfig(
        vocab_size=4096,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    return text(hf.LlamaForCausalLM(config), use_cache=False)


class ControlFlow(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.up, self.down = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        h = x[:, 0]
        for t in range(x.size(1)):
            h = torch.tanh(self.cell(h) + x[:, t])
            h = self.up(h) if bool(h.mean() > 0) else self.down(h)
        while bool(h.abs().max() < 20):
            h = h * 1.5
        return torch.relu(h) if bool(x.mean() > 0) else -h


def control_flow():
    return Case(
        ControlFlow(), lambda i: {"x": torch.randn(2 + i, 9 + 5 * i, 32) + (0.2, -0.2)[i]}, BATCH_SEQ, script=True
    )


MODELS = {
    "resnet50": lambda: vision(tv.resnet50()),
    "mobilenet_v3_small": lambda: vision(tv.mobilenet_v3_small()),
    "swin_t": lambda: vision(tv.swin_t()),
    "bert": lambda: text(hf.BertModel(hf.BertConfig(), add_pooling_layer=False)),
    "gpt2": lambda: text(hf.GPT2Model(hf.GPT2Config()), use_cache=False),
    "vit": lambda: hf_vision(hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)), 224),
    "t5_encoder": lambda: text(hf.T5EncoderModel(hf.T5Config())),
    "whisper_encoder": whisper,
    "llama": llama,
    "control_flow": control_flow,
}


@torch.no_grad()
def randomise(case):
    """Leave no scale at 1 and no bias at 0; fit BatchNorm statistics to real activations, then jitter them."""
    model = case.model.eval()
    for name, p in model.named_parameters():
        if name.endswith("layer_scale"):
            p.uniform_(0.1, 0.5)
        elif p.dim() == 1:
            p.normal_(0, 0.1) if "bias" in name.rsplit(".", 1)[-1] else p.uniform_(0.7, 1.3)
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
    if not norms:
        return
    for m in norms:
        m.train().momentum = 1.0
    getattr(case, "calibrate", lambda: model(torch.cat([case.draw(0)["image"] for _ in range(2)])))()
    for m in norms:
        m.eval()
        m.running_mean += 0.1 * m.running_var.sqrt() * torch.randn_like(m.running_mean)
        m.running_var *= torch.empty_like(m.running_var).uniform_(0.9, 1.1)


@torch.no_grad()
def reference(case):
    def run(feed):
        result = case.model(*feed.values())
        return [t.numpy() for t in (result if isinstance(result, tuple) else (result,))]

    feeds, data = [case.draw(0), case.draw(1)], {}
    for i, feed in enumerate(feeds):
        data.update({f"{i}/in/{k}": v.numpy() for k, v in feed.items()})
        data.update({f"{i}/out/{k}": v for k, v in zip(case.outputs, run(feed), strict=False)})
    first, other = data[f"1/out/{case.outputs[0]}"], run(case.draw(1))[0]
    peak = np.abs(first).max()
    change = np.abs(first - other).max() / peak if first.shape == other.shape else 1.0
    if not (1e-2 < peak < 1e4 and change > 1e-2):
        raise ValueError(f"output is degenerate: peak {peak:.2g}, change with input {change:.2g}")
    return feeds[0], data


def with_fixed_sizes(case):
    def draw(i):
        parts = [case.draw(0) for _ in range(2)]
        return {name: torch.cat([part[name] for part in parts])[: (1, 3)[i]] for name in parts[0]}

    return Case(case.model, draw, {}, case.outputs, case.script)


def export(case, feed, exporter, path):
    args = tuple(feed.values())
    options = {"input_names": list(feed), "output_names": case.outputs, "opset_version": OPSET[exporter]}
    if exporter == "ts":
        model = torch.jit.script(case.model) if case.script else case.model
        torch.onnx.export(model, args, path, dynamo=False, dynamic_axes=dict.fromkeys(feed, case.axes), **options)
    else:
        shapes = tuple(case.axes or None for _ in args)
        torch.onnx.export(
            case.model,
            args,
            path,
            dynamo=True,
            external_data=False,
            verbose=False,
            dynamic_shapes=(shapes,) if isinstance(case.model, Call) else shapes,
            **options,
        )


# The dynamo exporter (torch 2.13) rejects scripted modules and a view in T5.
TS_ONLY = {"control_flow", "t5_encoder"}


def main(outdir, *wanted):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    out, failed = Path(outdir), 0
    is_fixed, wanted = "--fixed" in wanted, [name for name in wanted if name != "--fixed"]
    out.mkdir(parents=True, exist_ok=True)
    jobs = [
        (f"{name}-{exporter}", name, exporter, make)
        for name, make in MODELS.items()
        for exporter in OPSET
        if exporter == "ts" or name not in TS_ONLY
    ]
    if unknown := set(wanted) - {key for stem, name, _, _ in jobs for key in (stem, name)}:
        sys.exit(f"unknown names: {sorted(unknown)}")
    for stem, name, exporter, make in jobs:
        if (wanted and not {stem, name} & set(wanted)) or (out / f"{stem}.npz").exists():
            continue
        start = time.process_time()
        try:
            torch.manual_seed(0)
            case = make()
            randomise(case)
            case = with_fixed_sizes(case) if is_fixed else case
            feed, data = reference(case)
            export(case, feed, exporter, str(out / f"{stem}.onnx"))
            np.savez(out / f"{stem}.npz", **data)  # written last: it marks the model as complete
            print(f"ok {stem} {time.process_time() - start:.1f} cpu-s", flush=True)
        except Exception as error:
            failed += 1
            (out / f"{stem}.onnx").unlink(missing_ok=True)
            print(f"FAILED {stem}: {type(error).__name__}: {str(error.__cause__ or error)[:400]}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
