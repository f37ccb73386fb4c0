#include "pipeline/worker.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/failure.h"

namespace lathe::core::pipeline {
namespace {

using Death = ChildProcess::Failure::Kind;

// Not `-m`, which would import from the current folder first, where any `onnx.py` may lie.
constexpr const char* kStartWorker =
    "import sys; sys.path[:] = filter(None, sys.path); from graphlathe._verify.worker import main; main()";

std::string find_python(const std::filesystem::path& given) {
  if (!given.empty()) return given.string();
  if (const char* chosen = std::getenv("GRAPHLATHE_PYTHON"); chosen != nullptr && *chosen != '\0') return chosen;
  const std::filesystem::path beside = executable_path().parent_path() / "python3";
  std::error_code ignored;
  return beside.is_absolute() && std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

std::string last_line(std::string_view output) {
  output = output.substr(0, output.find_last_not_of('\n') + 1);
  return std::string(output.substr(output.rfind('\n') + 1));
}

Json failure_reply(const char* outcome, const std::string& message, std::vector<std::string> notes) {
  std::erase(notes, "");
  return Json::object({{"outcome", outcome}, {"message", message}, {"notes", notes}});
}

}  // namespace

Worker::Worker(const std::filesystem::path& python, double timeout) : python_(find_python(python)), timeout_(timeout) {
  if (!(timeout > 0)) fail_usage("bad-argument", "the timeout is a number of seconds above 0");
  process_.emplace(std::vector<std::string>{python_, "-c", kStartWorker});
}

Json Worker::path(const std::string& path) {
  std::string hex;
  for (const char byte : path) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return Json::object({{"hex", hex}});
}

Json Worker::ask(const Json& request) {
  if (!process_) process_.emplace(std::vector<std::string>{python_, "-c", kStartWorker});
  Json last;
  const auto is_reply = [&](std::string_view message) {
    const Json unreadable = failure_reply("unverified", "the verifier failed", {"its reply is not valid JSON"});
    last = Json::parse(message).value_or(Json::object({{"type", "reply"}, {"reply", unreadable}}));
    return last["type"].text() == "reply";
  };
  const std::optional<ChildProcess::Failure> failure = process_->ask(request.dump(), is_reply, timeout_);
  if (!failure) return last["reply"];
  process_.reset();
  return explain(*failure, last);
}

Json Worker::explain(const ChildProcess::Failure& failure, const Json& running) const {
  const std::string model = running["model"].text();
  const std::string inputs = running["inputs"].text().empty() ? "" : "on " + running["inputs"].text();
  if (failure.kind == Death::TimedOut) {
    return failure_reply(
        "unverified", fmt::format("no answer in {} seconds{}", timeout_, model.empty() ? "" : ", running the " + model),
        {inputs, "raise --timeout, or give smaller inputs, on which all loops end, with --data"});
  }
  if (failure.kind == Death::Crashed) {
    // Being killed is, as a rule, for want of memory, and says nothing of the model.
    const bool is_killed = failure.reason.starts_with("Killed");
    if (!is_killed && !running["reply"].is_null()) return running["reply"];
    return failure_reply(
        model == "result" && !is_killed ? "differs" : "unverified",
        fmt::format("the runtime died on the {}: {}", model.empty() ? "original" : model, failure.reason), {inputs});
  }
  const std::string cause = failure.kind == Death::NotStarted ? failure.reason : last_line(failure.output);
  if (failure.kind == Death::NotStarted || cause.find("No module named 'graphlathe") != std::string::npos) {
    return failure_reply("unverified", "running a model needs Python with the graphlathe package",
                         {fmt::format("{}: {}", python_, cause),
                          "pip install \"graphlathe[onnx]\", or set GRAPHLATHE_PYTHON to an interpreter that has it"});
  }
  return failure_reply("unverified", "the comparison stopped with " + failure.reason, {cause});
}

}  // namespace lathe::core::pipeline
