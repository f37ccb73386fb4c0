// From one file to another. Nothing is put in place until it has been verified.

#include "pipeline/ship.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "base/failure.h"
#include "base/process.h"
#include "base/text.h"
#include "formats/dialect.h"
#include "formats/formats.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/onnx.h"
#include "pipeline/blame.h"
#include "pipeline/loading.h"
#include "pipeline/meter.h"
#include "pipeline/report.h"
#include "pipeline/stages.h"
#include "pipeline/verifier.h"
#include "protect/keys.h"
#include "protect/opening.h"
#include "protect/plain_data.h"

namespace lathe::core::pipeline {
namespace {

/// Compares a candidate with the original, and returns whether it passes.
using Judge = std::function<bool(const Candidate&)>;

Candidate delivered(Candidate candidate) {
  candidate.is_delivered = true;
  return candidate;
}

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
  if (const auto& quantizing = options.simplify.quantize) {
    read.push_back(quantizing->calibration);
    for (const auto& file : std::filesystem::directory_iterator(quantizing->calibration, ignored))
      read.push_back(file.path());
  }
  const std::filesystem::path folder = std::filesystem::path(input.sources.front()->name()).parent_path();
  const formats::Dialect* dialect = formats::dialect_of(input.format);
  for (const std::string_view part : dialect != nullptr ? dialect->side_folders : std::span<const std::string_view>()) {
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
    verification.target = options.simplify.target;
    verification.rename = options.simplify.rename;
    verification.input_shapes = options.simplify.input_shapes;
    original_ = {
        {shared_.emplace(input_).path()}, Format::Onnx, options.load, options.convert.value_or(ConvertOptions())};
    verifier_.emplace(verification, options.simplify.math);
  }

  Shipped run() {
    announce(options_, "reading");
    std::optional<Examiner> examiner;
    if (verifier_)
      examiner.emplace(Examiner{*verifier_, original_, [this](const Model& model) { return verify_floats(model); }});
    Compiled compiled = compile(read(), options_, examiner ? &*examiner : nullptr);
    Shipped shipped{compiled.summary};
    Summary& summary = shipped.summary;
    const bool is_right_in_float32 = verdict_ && verdict_->verification.ok();
    const bool is_refused = compiled.refusal || (verdict_ && !is_right_in_float32);
    const std::optional<std::uint64_t> size = is_refused ? std::nullopt : deliver(compiled, shipped);
    summary.after.file_bytes = size.value_or(0);
    if (compiled.refusal) {
      compiled.refusal->notes.emplace_back("the model was not written");
      summary.diagnostics.push_back(*compiled.refusal);
    } else if (verdict_) {
      if (!size) explain(compiled, is_right_in_float32);
      summary.verification = verdict_->verification;
      if (size) std::ranges::copy(verdict_->verification.diagnostics, std::back_inserter(summary.diagnostics));
    }
    if (report_) {
      report_->write(0, render_report(input_, shipped, compiled));
      report_->commit();
    }
    if (!size)
      throw Error(compiled.refusal ? std::vector{*compiled.refusal} : verdict_.value().verification.diagnostics);
    shipped.model = std::move(compiled.model);
    return shipped;
  }

 private:
  std::unique_ptr<Model> read() {
    const bool is_piped = shared_ && shared_->content();
    loaded_ = load_model(is_piped ? shared_->content() : formats::open(input_), options_.load,
                         verifier_ ? &verifier_->worker() : nullptr);
    auto model = std::move(loaded_.model);
    original_.files.path = loaded_.runnable(original_.files.path);
    original_.format = model->format;
    if (!options_.report.empty()) {  // Now, so that a path that cannot be had fails the run in time.
      require_free_for_report(output_, options_, *model);
      report_.emplace(options_.report.string());
    }
    return model;
  }

  const Candidate* verify_floats(const Model& model) {
    announce(options_, "verifying in float32");
    floats_ = float_files_.emplace(model, options_.save).candidate();
    floats_.is_final = options_.simplify.quantize.has_value();  // The quantised model is held against this one.
    return verdict_.emplace(verifier_.value().compare(original_, floats_)).verification.ok() ? &floats_ : nullptr;
  }

  /// The summary counts the segments of both comparisons.
  Verdict verify_quantized(const quantize::Simulation& simulation, const Candidate& candidate) {
    Verdict verdict =
        verifier_.value().compare_quantized(floats_, simulation, candidate, original_.format == Format::Onnx);
    if (!verdict.verification.ok()) return verdict;
    Verification both = verdict_.value().verification;
    both.segments += verdict.verification.segments;
    both.remarks.push_back(fmt::format(
        "the largest error is that of the float model; after quantising, {} kept within their rounding bounds",
        counted(simulation.deviations.size(), "weight")));
    std::ranges::copy(verdict.target_remarks, std::back_inserter(both.remarks));
    return {both};
  }

  std::optional<std::uint64_t> deliver(const Compiled& compiled, Shipped& shipped) {
    const bool is_protected = options_.seal || options_.obfuscate;
    const auto plain_files = is_protected ? protect::plain_files_at(output_) : std::vector<protect::PlainFile>();
    if (!compiled.simulation) float_files_.reset();
    const Judge judge = [&](const Candidate& files) {
      announce(options_, "verifying");
      const Candidate candidate = delivered(files);
      verdict_ = compiled.simulation ? verify_quantized(*compiled.simulation, candidate)
                                     : verifier_.value().compare(original_, candidate);
      verifier_.value().finish();
      return verdict_->verification.ok();
    };
    const Delivery delivery(*compiled.model, output_, options_, shipped);
    const std::optional<std::uint64_t> size = verifier_ ? delivery.write_verified(judge) : delivery.write();
    if (!size) return size;
    for (Diagnostic& warning : protect::warn_of_plain_files(plain_files)) {
      shipped.summary.diagnostics.push_back(std::move(warning));
    }
    return size;
  }

  /// Adds to the diagnostic of a result that did not pass what is known of the cause.
  void explain(const Compiled& compiled, bool is_right_in_float32) {
    Verification& verification = verdict_.value().verification;
    Diagnostic& diagnostic = verification.diagnostics.front();
    diagnostic.place = input_;
    if (verification.outcome == Verification::Outcome::Differs && is_right_in_float32) {
      diagnostic.notes.emplace_back(
          compiled.simulation ? "it is right in float32; this is more than the rounding of a quantised layer"
                              : "it is right in float32: do without --dtype fp16, or accept more with --rtol");
    } else {
      for (std::string& note : blame(compiled.outcome, verdict_->values)) diagnostic.notes.push_back(std::move(note));
    }
    diagnostic.notes.emplace_back("the model was not written");
  }

  std::string input_;
  std::string output_;
  const ShipOptions& options_;
  std::optional<SharedInput> shared_;
  Loaded loaded_;
  std::optional<Verifier> verifier_;
  std::optional<OutputFile> report_;
  Original original_;
  std::optional<TransientModel> float_files_;
  Candidate floats_;
  std::optional<Verdict> verdict_;
};

/// The original, if `result` can be held against it.
Loaded read_comparable(const std::string& original, const LoadOptions& load, const Model& result, Worker& worker) {
  Loaded before = load_model(original, load, &worker);
  fail_on_errors(before.model->diagnostics);
  fail_on_errors(result.diagnostics);
  if (result.format != Format::Onnx) {
    fail_usage("not-onnx", "the result must be an ONNX model", {"the original comes first, then the result"});
  }
  if (protect::protection_of(*before.model).obfuscated || protect::protection_of(result).obfuscated) {
    fail("key-needed", "an obfuscated model gives wrong answers without its key", "",
         {"unlock it first, or give the result's --key-file, --password or --predicate"});
  }
  return before;
}

}  // namespace

Shipped ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  return Shipment(input.string(), output.string(), options).run();
}

Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  const SharedInput second(result.string());
  Verifier verifier(options);
  const Loaded before = read_comparable(first.path(), load, *formats::read(second.path()), verifier.worker());
  return verifier
      .compare({{before.runnable(first.path())}, before.model->format, load, conversion}, delivered({second.path()}))
      .verification;
}

Verification verify(const std::filesystem::path& original, const Model& result, const VerifyOptions& options,
                    const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  Verifier verifier(options);
  const Loaded before = read_comparable(first.path(), load, result, verifier.worker());
  const TransientModel files(result, {});
  return verifier
      .compare({{before.runnable(first.path())}, before.model->format, load, conversion}, delivered(files.candidate()))
      .verification;
}

Comparison compare(const std::filesystem::path& original, const std::filesystem::path& result,
                   const CompareOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  const SharedInput second(result.string());
  Worker worker(options.python, options.timeout);
  const std::unique_ptr<Model> after = formats::read(second.path());
  const Loaded before = read_comparable(first.path(), load, *after, worker);
  const Original reference{{before.runnable(first.path())}, before.model->format, load, conversion};
  Meter meter(worker, reference, {second.path()}, {.data = options.data}, options.metric);
  Comparison comparison = meter.score(reference, {second.path()});
  meter.time(reference, {second.path()}, comparison);
  comparison.bytes_before = take_census(*before.model).file_bytes;
  comparison.bytes_after = take_census(*after).file_bytes;
  return comparison;
}

}  // namespace lathe::core::pipeline
