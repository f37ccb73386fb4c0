#include "pipeline/blame.h"

#include <fmt/core.h>

#include <utility>

#include "base/process.h"
#include "base/text.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"
#include "pipeline/stages.h"

namespace lathe::core::pipeline {

std::vector<std::string> blame(Verifier verifier, ShipOptions options, std::uint64_t count) {
  const ScratchFolder scratch;
  const auto progress = std::exchange(options.progress, nullptr);
  verifier.locate = false;
  options.report.clear();
  const bool halved = std::exchange(options.simplify.dtype, std::nullopt).has_value();
  const auto compile_until = [&](std::uint64_t limit) {
    options.simplify.max_rewrites = limit;
    return compile(formats::read(verifier.original, options.load), options);
  };
  // With fewer than `low` rewrites the result is right, and with `high` it is wrong. `count + 1` stands for what
  // comes after them.
  std::uint64_t low = 0;
  std::uint64_t high = count + 1;
  while (low < high) {
    if (progress) progress(fmt::format("the results differ; bisecting over {}", counted(high - low, "rewrite")));
    // The two ends are the likeliest answers.
    const std::uint64_t limit = high > count ? count : low == 0 ? 0 : low + (high - low) / 2;
    onnx::save(*compile_until(limit).model, scratch / "trial.onnx", options.save);
    const Verification::Outcome outcome = verifier.run(scratch / "trial.onnx").outcome;
    if (outcome == Verification::Outcome::Unverified) return {};
    if (outcome == Verification::Outcome::Same) {
      low = limit + 1;
    } else {
      high = limit;
    }
  }
  if (high == 0) return {"no rewrite is to blame: it differs before the first"};
  if (high > count && halved) return {"it is right in float32: do without --dtype fp16, or accept more with --rtol"};
  if (high > count) return {"no rewrite is to blame: it is right after the last"};
  const simplify::Outcome last = compile_until(high).outcome;
  return {fmt::format("the first rewrite to change it is {} ({} of {}), at {}", quote(last.last_rewrite), high, count,
                      last.last_place),
          fmt::format("to do without it, pass --disable-rules {}", last.last_rewrite)};
}

}  // namespace lathe::core::pipeline
