// From one file to another. Nothing is put in place until it has been verified.

#include "pipeline/ship.h"

#include <algorithm>
#include <functional>

#include "base/failure.h"
#include "base/process.h"
#include "base/text.h"
#include "formats/formats.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/onnx.h"
#include "pipeline/blame.h"
#include "pipeline/report.h"
#include "pipeline/stages.h"
#include "pipeline/verifier.h"
#include "protect/keys.h"
#include "protect/opening.h"
#include "protect/plain_data.h"

namespace lathe::core::pipeline {
namespace {

constexpr double kLargestFloat16 = 65504;
constexpr double kLeastNormalFloat16 = 0x1p-14;

/// Compares a candidate with the original, and returns whether it passes.
using Judge = std::function<bool(const Candidate&)>;

/// Writes a compiled model, protected as the options ask.
class Delivery {
 public:
  Delivery(const Model& model, std::string output, const ShipOptions& options, Shipped& shipped)
      : model_(&model), output_(std::move(output)), options_(options) {
    if (options.obfuscate) {
      announce(options, "obfuscating");
      model_ = shipped.obfuscated.emplace(protect::obfuscate(model, *options.obfuscate)).model.get();
      for (const Diagnostic& warning : shipped.obfuscated->diagnostics) shipped.summary.diagnostics.push_back(warning);
    }
    shipped.summary.sealed = options.seal.has_value();
    announce(options, options.seal ? "sealing" : "writing");
  }

  /// These return the size of what they wrote; the second, nothing where the result does not pass.
  std::uint64_t write() const { return options_.seal ? seal_to(output_) : onnx::save(*model_, output_, options_.save); }

  std::optional<std::uint64_t> write_verified(const Judge& judge) const {
    if (!options_.seal) return save_verified(judge);
    if (options_.seal->key) return seal_verified(judge);
    // Only the recipients can open it, so it is verified before it is sealed.
    return passes(*protect::deobfuscate(model_->clone(), opening()), judge) ? std::optional(write()) : std::nullopt;
  }

 private:
  /// As far as a runtime needs it. The gates stay, so that they are verified too.
  UnlockOptions opening() const {
    const ObfuscateOptions gates = options_.obfuscate.value_or(ObfuscateOptions());
    return {.key = gates.key, .predicate = gates.predicate, .keep_gates = true, .threads = options_.save.threads};
  }

  std::uint64_t seal_to(const std::string& path) const {
    return protect::seal_model(*model_, {options_.seal->key, options_.seal->recipients, options_.save}, path);
  }

  bool passes(const Model& opened, const Judge& judge) const {
    const TransientModel files(opened, options_.save);
    Candidate candidate = files.candidate();
    candidate.has_gates = options_.obfuscate.has_value();
    if (options_.obfuscate && options_.obfuscate->key) {
      const Token bytes = protect::token_of(opened, *options_.obfuscate->key);
      candidate.fixed_feed[std::string(kTokenInput)].assign(bytes.begin(), bytes.end());
    }
    return judge(candidate);
  }

  std::optional<std::uint64_t> save_verified(const Judge& judge) const {
    return onnx::save_if(*model_, output_, options_.save, [&](const std::string& staged) {
      return options_.obfuscate ? passes(*protect::unlock_file(staged, opening()), judge) : judge({staged});
    });
  }

  std::optional<std::uint64_t> seal_verified(const Judge& judge) const {
    onnx::require_not_data(*model_, output_);
    OutputFile file(output_);
    const ScratchFolder scratch;
    const std::uint64_t size = seal_to(scratch / "sealed");
    auto unsealed = protect::unlock_file(scratch / "sealed", {.key = options_.seal->key, .keep_gates = true});
    if (!passes(*protect::deobfuscate(std::move(unsealed), opening()), judge)) return std::nullopt;
    file.copy(0, *InputFile::open(scratch / "sealed"), 0, size);
    if (onnx::is_source(*model_, output_)) file.sync();
    file.commit();
    return size;
  }

  const Model* model_;
  std::string output_;
  const ShipOptions& options_;
};

/// Refuses a report that would take the place of a file that the run reads or writes.
void require_free_for_report(const std::string& output, const ShipOptions& options, const Model& input) {
  std::error_code ignored;
  const auto resolved = [&](const std::filesystem::path& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored).string();
  };
  const std::string report = options.report.string();
  if (resolved(report) == resolved(output) || resolved(report) == resolved(output) + ".data" ||
      onnx::is_source(input, report)) {
    fail_usage("bad-argument", "the report would overwrite a file of the model or of the result");
  }
  std::vector<std::filesystem::path> read = options.simplify.rules.files;
  if (options.verify) read.push_back(options.verify->data);
  // TensorFlow reads more of a SavedModel's folder than we do.
  const std::filesystem::path folder = std::filesystem::path(input.sources.front()->name()).parent_path();
  for (const char* part : {"variables", "assets"}) {
    if (input.format == Format::Onnx) break;
    for (const auto& file : std::filesystem::directory_iterator(folder / part, ignored)) read.push_back(file.path());
  }
  for (const std::filesystem::path& path : read) {
    if (const std::optional<FileId> id = file_id(path.string()); id && id == file_id(report)) {
      fail_usage("bad-argument", "the report would overwrite " + quote(path.string()) + ", which this run reads");
    }
  }
  protect::require_no_key_file(report);
}

/// A run from one file to another.
class Shipment {
 public:
  Shipment(std::string input, std::string output, const ShipOptions& options)
      : input_(std::move(input)), output_(std::move(output)), options_(options) {
    protect::require_no_key_file(output_);
    if (!options.verify) return;
    VerifyOptions verification = *options.verify;
    verification.empty_inputs |= options.simplify.empty_inputs;
    verifier_.emplace(shared_.emplace(input_).path(), verification, options.load,
                      options.convert.value_or(ConvertOptions()));
  }

  Shipped run() {
    announce(options_, "reading");
    const Measure measure = [this](const Model& model) { return find_overflows(model); };
    auto [model, compiled, outcome, changes] = compile(read(), options_, verifier_ ? measure : nullptr);
    Shipped shipped{std::move(compiled)};
    Summary& summary = shipped.summary;
    const bool is_measured = verdict_.has_value();
    const bool has_failed = verdict_ && !verdict_->verification.ok();
    const std::optional<std::uint64_t> size = has_failed ? std::nullopt : deliver(*model, shipped);
    summary.after.file_bytes = size.value_or(0);
    if (!size) explain(outcome, /*is_right_in_float32=*/is_measured && !has_failed);
    if (verdict_) summary.verification = verdict_->verification;
    if (verdict_ && size) {
      for (const Diagnostic& warning : verdict_->verification.diagnostics) summary.diagnostics.push_back(warning);
    }
    if (report_) {
      report_->write(0, render_report(input_, shipped, changes));
      report_->commit();
    }
    if (!size) throw Error(verdict_.value().verification.diagnostics);
    return shipped;
  }

 private:
  std::unique_ptr<Model> read() {
    const bool is_piped = shared_ && shared_->content();
    auto model = is_piped ? formats::read(shared_->content(), options_.load) : formats::read(input_, options_.load);
    format_ = model->format;
    if (!options_.report.empty()) {  // Now, so that a path that cannot be had fails the run in time.
      require_free_for_report(output_, options_, *model);
      report_.emplace(options_.report.string());
    }
    return model;
  }

  /// The tolerance of float16 would hide a rewrite's small mistake, so the model is verified before it is measured.
  std::vector<const Value*> find_overflows(const Model& model) {
    announce(options_, "verifying in float32");
    const TransientModel files(model, options_.save);
    Candidate candidate = files.candidate();
    candidate.is_final = false;
    if (!verdict_.emplace(verifier_.value().compare(format_, candidate)).verification.ok()) return {};
    announce(options_, "measuring");
    std::vector<const Value*> overflows;
    for (const Observation& seen : verifier_.value().observe(model)) {
      const double peak = std::max(-seen.least, seen.greatest);
      if (peak > kLargestFloat16 || (peak > 0 && peak < kLeastNormalFloat16)) overflows.push_back(seen.value);
    }
    return overflows;
  }

  std::optional<std::uint64_t> deliver(const Model& model, Shipped& shipped) {
    const bool is_protected = options_.seal || options_.obfuscate;
    const auto plain_files = is_protected ? protect::plain_files_at(output_) : std::vector<protect::PlainFile>();
    const Judge judge = [this](const Candidate& candidate) {
      announce(options_, "verifying");
      verdict_ = verifier_.value().compare(format_, candidate);
      verifier_.value().finish();
      return verdict_->verification.ok();
    };
    const Delivery delivery(model, output_, options_, shipped);
    const std::optional<std::uint64_t> size = verifier_ ? delivery.write_verified(judge) : delivery.write();
    if (!size) return size;
    for (Diagnostic& warning : protect::warn_of_plain_files(plain_files)) {
      shipped.summary.diagnostics.push_back(std::move(warning));
    }
    return size;
  }

  /// Adds to the diagnostic of a result that did not pass what is known of the cause.
  void explain(const simplify::Outcome& outcome, bool is_right_in_float32) {
    Verification& verification = verdict_.value().verification;
    Diagnostic& diagnostic = verification.diagnostics.front();
    diagnostic.place = input_;
    if (verification.outcome == Verification::Outcome::Differs && is_right_in_float32) {
      diagnostic.notes.emplace_back("it is right in float32: do without --dtype fp16, or accept more with --rtol");
    } else {
      for (std::string& note : blame(outcome, verdict_->values)) diagnostic.notes.push_back(std::move(note));
    }
    diagnostic.notes.emplace_back("the model was not written");
  }

  std::string input_;
  std::string output_;
  const ShipOptions& options_;
  std::optional<SharedInput> shared_;
  std::optional<Verifier> verifier_;
  std::optional<OutputFile> report_;
  Format format_ = Format::Onnx;
  std::optional<Verdict> verdict_;
};

/// Returns the original's format.
Format require_comparable(const std::string& original, const LoadOptions& load, const Model& result) {
  const auto before = formats::read(original, load);
  fail_on_errors(before->diagnostics);
  fail_on_errors(result.diagnostics);
  if (result.format != Format::Onnx) {
    fail_usage("not-onnx", "the result must be an ONNX model", {"the original comes first, then the result"});
  }
  if (protect::protection_of(*before).obfuscated || protect::protection_of(result).obfuscated) {
    fail("key-needed", "an obfuscated model gives wrong answers without its key", "",
         {"unlock it first, or give the result's --key-file, --password or --predicate"});
  }
  return before->format;
}

}  // namespace

Shipped ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  return Shipment(input.string(), output.string(), options).run();
}

Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  const SharedInput second(result.string());
  Verifier verifier(first.path(), options, load, conversion);
  const Format format = require_comparable(first.path(), load, *formats::read(second.path()));
  return verifier.compare(format, {second.path()}).verification;
}

Verification verify(const std::filesystem::path& original, const Model& result, const VerifyOptions& options,
                    const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  Verifier verifier(first.path(), options, load, conversion);
  const Format format = require_comparable(first.path(), load, result);
  const TransientModel files(result, {});
  return verifier.compare(format, files.candidate()).verification;
}

}  // namespace lathe::core::pipeline
