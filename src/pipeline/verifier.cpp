// The parent's side of verifying. python/graphlathe/_verify/child.py describes what the two say to each other.

#include "pipeline/verifier.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "base/failure.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"
#include "pipeline/figures.h"

namespace lathe::core::pipeline {
namespace {

using Outcome = Verification::Outcome;
using End = ProcessResult::End;

// Not `-m`, which would import from the current folder first, where any `onnx.py` may lie.
constexpr const char* kStartChild =
    "import sys; sys.path[:] = filter(None, sys.path); from graphlathe._verify.child import main; main()";

std::string find_python(const VerifyOptions& options) {
  if (!options.python.empty()) return options.python.string();
  if (const char* chosen = std::getenv("GRAPHLATHE_PYTHON"); chosen != nullptr && *chosen != '\0') return chosen;
  const std::filesystem::path beside = executable_path().parent_path() / "python3";
  std::error_code ignored;
  return beside.is_absolute() && std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

void require_sound(const VerifyOptions& options) {
  for (const double bound : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (!std::isfinite(bound) || bound < 0) fail_usage("bad-argument", "rtol and atol are numbers of at least 0");
  }
  if (!(options.timeout > 0)) fail_usage("bad-argument", "the timeout is a number of seconds above 0");
}

/// What follows the child's last line of this kind.
Json last_said(std::string_view output, std::string_view kind) {
  const std::string mark = fmt::format("\ngraphlathe-{} ", kind);
  const std::size_t at = output.rfind(mark);
  if (at == std::string_view::npos) return {};
  output.remove_prefix(at + mark.size());
  return Json::parse(output.substr(0, output.find('\n'))).value_or(Json());
}

std::string last_line(std::string_view output) {
  output = output.substr(0, output.find_last_not_of('\n') + 1);
  return std::string(output.substr(output.rfind('\n') + 1));
}

std::vector<std::string> texts(const Json& list) {
  std::vector<std::string> result;
  for (const Json& item : list.items()) result.push_back(item.text());
  return result;
}

Verification failed(Outcome outcome, std::string message, std::vector<std::string> notes) {
  const char* code = outcome == Outcome::Differs ? "results-differ" : "cannot-verify";
  return {.outcome = outcome, .diagnostics = {error(code, std::move(message), "", std::move(notes))}};
}

Verification read_reply(const Json& reply) {
  const std::string outcome = reply["outcome"].text();
  if (outcome == "bad-data") fail_usage("bad-data", reply["message"].text(), texts(reply["notes"]));
  if (outcome != "same") {
    return failed(outcome == "differs" ? Outcome::Differs : Outcome::Unverified, reply["message"].text(),
                  texts(reply["notes"]));
  }
  return {.outcome = Outcome::Same,
          .runtime = reply["runtime"].text(),
          .runs = static_cast<std::uint64_t>(reply["runs"].number()),
          .largest_error = reply["largest_error"].number(),
          .remarks = texts(reply["remarks"])};
}

/// For a child that did not see its work through.
Verification explain(const ProcessResult& child, const std::string& python, double timeout) {
  const std::string running = last_said(child.output, "running").text();
  if (child.end == End::TimedOut) {
    return failed(Outcome::Unverified,
                  fmt::format("no answer in {} seconds{}", timeout, running.empty() ? "" : ", running the " + running),
                  {"raise --timeout, or give inputs on which all loops end with --data"});
  }
  if (child.end == End::Crashed) {
    // Being killed is, as a rule, for want of memory, and says nothing of the model.
    const bool to_blame = running == "result" && !child.reason.starts_with("Killed");
    return failed(to_blame ? Outcome::Differs : Outcome::Unverified,
                  fmt::format("the runtime died on the {}: {}", running.empty() ? "original" : running, child.reason),
                  {});
  }
  const std::string cause = child.end == End::NotStarted ? child.reason : last_line(child.output);
  if (child.end == End::NotStarted || cause.find("No module named 'graphlathe") != std::string::npos) {
    return failed(Outcome::Unverified, "verifying needs Python with the graphlathe package",
                  {fmt::format("{}: {}", python, cause),
                   "pip install \"graphlathe[onnx]\", or set GRAPHLATHE_PYTHON to an interpreter that has it"});
  }
  return failed(Outcome::Unverified, "the comparison stopped with " + child.reason, {cause});
}

}  // namespace

Verification Verifier::run(const std::string& result) const {
  require_sound(options);
  const Json selection = Json::object(
      {{"signature", load.signature}, {"tags", load.tags}, {"inputs", load.inputs}, {"outputs", load.outputs}});
  const Json request = Json::object({{"format", format_name(format)},
                                     {"load", selection},
                                     {"inputs_as_nchw", conversion.inputs_as_nchw},
                                     {"outputs_as_nchw", conversion.outputs_as_nchw},
                                     {"fixed_feed", fixed_feed},
                                     {"rtol", options.rtol},
                                     {"atol", options.atol},
                                     {"timeout", options.timeout},
                                     {"locate", locate}});
  const std::string python = find_python(options);
  const ProcessResult child = run_process({python, "-c", kStartChild, original, result, options.data.string()},
                                          "GRAPHLATHE_REQUEST=" + request.dump(), options.timeout);
  if (overflows != nullptr) {
    for (std::string& name : texts(last_said(child.output, "overflows"))) overflows->push_back(std::move(name));
  }
  const Json reply = last_said(child.output, "reply");
  if (!last_said(child.output, "end").is_null()) return read_reply(reply);
  // Empty tensors come last, after a first reply: an original that dies on them does not take them.
  const bool original_gave_up = child.end == End::Crashed && last_said(child.output, "running").text() == "original";
  return original_gave_up && !reply.is_null() ? read_reply(reply) : explain(child, python, options.timeout);
}

}  // namespace lathe::core::pipeline
