// From one file to another. Nothing is put in place until it has been verified.

#include "pipeline/ship.h"

#include "base/failure.h"
#include "base/process.h"
#include "formats/formats.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/onnx.h"
#include "pipeline/blame.h"
#include "pipeline/report.h"
#include "pipeline/stages.h"
#include "protect/keys.h"
#include "protect/opening.h"

namespace lathe::core::pipeline {
namespace {

/// Writes a compiled model, protected as the options ask.
class Delivery {
 public:
  Delivery(const Model& model, std::string output, const ShipOptions& options, Shipped& shipped)
      : model_(&model), output_(std::move(output)), options_(options), summary_(shipped.summary) {
    if (options.obfuscate) {
      announce(options, "obfuscating");
      model_ = shipped.obfuscated.emplace(protect::obfuscate(model, *options.obfuscate)).model.get();
      for (const Diagnostic& warning : shipped.obfuscated->diagnostics) summary_.diagnostics.push_back(warning);
    }
    summary_.sealed = options.seal.has_value();
    announce(options, summary_.sealed ? "sealing" : "writing");
  }

  /// These return the size of what they wrote; the second, nothing where the result does not pass.
  std::uint64_t write() const { return options_.seal ? seal_to(output_) : onnx::save(*model_, output_, options_.save); }

  std::optional<std::uint64_t> write_verified(const Verifier& verifier) {
    if (!options_.seal) return save_verified(verifier);
    if (options_.seal->key) return seal_verified(verifier);
    // Only the recipients can open it, so it is verified before it is sealed.
    return passes(*protect::deobfuscate(model_->clone(), opening()), verifier) ? std::optional(write()) : std::nullopt;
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

  bool passes(const std::string& path, const Verifier& verifier) {
    announce(options_, "verifying");
    return summary_.verification.emplace(verifier.run(path)).ok();
  }

  bool passes(const Model& opened, Verifier verifier) {
    if (options_.obfuscate && options_.obfuscate->key) {
      const Token bytes = protect::token_of(opened, *options_.obfuscate->key);
      verifier.fixed_feed[std::string(kTokenInput)].assign(bytes.begin(), bytes.end());
    }
    const ScratchFolder scratch;
    onnx::save(opened, scratch / "opened.onnx", options_.save);
    return passes(scratch / "opened.onnx", verifier);
  }

  std::optional<std::uint64_t> save_verified(const Verifier& verifier) {
    return onnx::save_if(*model_, output_, options_.save, [&](const std::string& staged) {
      return options_.obfuscate ? passes(*protect::unlock_file(staged, opening()), verifier) : passes(staged, verifier);
    });
  }

  std::optional<std::uint64_t> seal_verified(const Verifier& verifier) {
    onnx::require_not_data(*model_, output_);
    OutputFile file(output_);
    const ScratchFolder scratch;
    const std::uint64_t size = seal_to(scratch / "sealed");
    auto unsealed = protect::unlock_file(scratch / "sealed", {.key = options_.seal->key, .keep_gates = true});
    if (!passes(*protect::deobfuscate(std::move(unsealed), opening()), verifier)) return std::nullopt;
    file.copy(0, *InputFile::open(scratch / "sealed"), 0, size);
    if (onnx::is_source(*model_, output_)) file.sync();
    file.commit();
    return size;
  }

  const Model* model_;
  std::string output_;
  const ShipOptions& options_;
  Summary& summary_;
};

/// The tolerance of float16 would hide a rewrite's small mistake, so the result is first verified without it.
Verification verify_in_float32(const Verifier& verifier, ShipOptions options) {
  options.simplify.dtype.reset();
  options.report.clear();
  const ScratchFolder scratch;
  const auto compiled = compile(formats::read(verifier.original, options.load), options);
  onnx::save(*compiled.model, scratch / "float32.onnx", options.save);
  announce(options, "verifying in float32");
  return verifier.run(scratch / "float32.onnx");
}

/// The report is opened before the model is written, so that a path that cannot be had fails the run in time.
void open_report(std::optional<OutputFile>& file, const std::filesystem::path& path,
                 const std::filesystem::path& output, const Model& model) {
  std::error_code ignored;
  const std::string place = std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored).string();
  const std::string taken = std::filesystem::weakly_canonical(std::filesystem::absolute(output), ignored).string();
  if (place == taken || place == taken + ".data" || onnx::is_source(model, path.string())) {
    fail_usage("bad-argument", "the report would overwrite a file of the model or of the result");
  }
  protect::require_no_key_file(path.string());
  file.emplace(path.string());
}

/// A run from one file to another. It starts again where verifying finds values that overflow float16.
class Shipment {
 public:
  Shipment(std::string input, std::string output, const ShipOptions& options)
      : input_(std::move(input)), output_(std::move(output)), options_(options) {
    protect::require_no_key_file(output_);
    if (options.verify) shared_.emplace(input_);
  }

  /// Nothing where another attempt would do better, unless this is the last.
  std::optional<Shipped> attempt(bool is_last) {
    announce(options_, "reading");
    auto [model, compiled, outcome, changes] = compile(read(), options_, overflows_);
    Shipped shipped{std::move(compiled)};
    Summary& summary = shipped.summary;
    std::optional<OutputFile> report;
    if (!options_.report.empty()) open_report(report, options_.report, output_, *model);

    const std::size_t known = overflows_.size();
    const Verifier verifier = verifier_for(summary.before.format);
    if (options_.verify && options_.simplify.dtype && known == 0) {
      summary.verification = verify_in_float32(verifier, options_);
    }
    std::optional<std::uint64_t> size;
    if (!summary.verification || summary.verification->ok()) {
      Delivery delivery(*model, output_, options_, shipped);
      size = options_.verify ? delivery.write_verified(verifier) : delivery.write();
    }
    if (!size && !is_last && overflows_.size() > known) return std::nullopt;
    summary.after.file_bytes = size.value_or(0);
    if (!size) explain(*summary.verification, verifier, outcome.rewrite_count);
    if (report) {
      report->write(0, render_report(input_, shipped, changes));
      report->commit();
    }
    if (!size) throw Error(summary.verification->diagnostics);
    return shipped;
  }

 private:
  std::unique_ptr<Model> read() const {
    if (shared_ && shared_->content()) return formats::read(shared_->content(), options_.load);
    return formats::read(input_, options_.load);
  }

  Verifier verifier_for(Format format) {
    return {.original = shared_ ? shared_->path() : input_,
            .format = format,
            .options = options_.verify.value_or(VerifyOptions()),
            .load = options_.load,
            .conversion = options_.convert.value_or(ConvertOptions()),
            .overflows = &overflows_};
  }

  /// Adds to the diagnostic of a result that did not pass what is known of the cause.
  void explain(Verification& verification, const Verifier& verifier, std::uint64_t rewrite_count) const {
    Diagnostic& diagnostic = verification.diagnostics.front();
    diagnostic.place = input_;
    if (verification.outcome == Verification::Outcome::Differs) {
      for (std::string& note : blame(verifier, options_, rewrite_count)) diagnostic.notes.push_back(std::move(note));
    }
    diagnostic.notes.emplace_back("the model was not written");
  }

  std::string input_;
  std::string output_;
  const ShipOptions& options_;
  std::optional<SharedInput> shared_;
  std::vector<std::string> overflows_;
};

}  // namespace

Shipped ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  constexpr int kMostAttempts = 4;
  Shipment shipment(input.string(), output.string(), options);
  for (int attempts = 1;; ++attempts) {
    if (auto shipped = shipment.attempt(attempts == kMostAttempts)) return std::move(*shipped);
  }
}

Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  const SharedInput first(original.string());
  const SharedInput second(result.string());
  const auto before = formats::read(first.path(), load);
  fail_on_errors(before->diagnostics);
  const auto after = formats::read(second.path());
  fail_on_errors(after->diagnostics);
  if (after->format != Format::Onnx) {
    fail_usage("not-onnx", "the result must be an ONNX model", {"the original comes first, then the result"});
  }
  if (protect::protection_of(*before).obfuscated || protect::protection_of(*after).obfuscated) {
    fail("key-needed", "an obfuscated model gives wrong answers without its key", "",
         {"unlock it first, or give the result's --key-file, --password or --predicate"});
  }
  return Verifier{first.path(), before->format, options, load, conversion}.run(second.path());
}

}  // namespace lathe::core::pipeline
