// From one file to another. Nothing is put in place until it has been verified.

#include "api/access.h"
#include "base/failure.h"
#include "base/process.h"
#include "formats/formats.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/onnx.h"
#include "pipeline/blame.h"
#include "pipeline/report.h"
#include "pipeline/stages.h"
#include "protect/keys.h"

namespace lathe {
namespace {

using core::pipeline::announce;
using core::pipeline::Verifier;

/// Writes a compiled model, protected as the options ask.
class Delivery {
 public:
  Delivery(const Model& model, std::string output, const ShipOptions& options, Summary& summary)
      : model_(model), output_(std::move(output)), options_(options), summary_(summary) {
    if (options.obfuscate) {
      announce(options, "obfuscating");
      model_ = summary.obfuscation.emplace(obfuscate(model_, *options.obfuscate)).model;
      for (const Diagnostic& warning : summary.obfuscation->diagnostics) summary.diagnostics.push_back(warning);
    }
    summary.sealed = options.seal.has_value();
    announce(options, summary.sealed ? "sealing" : "writing");
  }

  /// These return the size of what they wrote; the second, nothing where the result does not pass.
  std::uint64_t write() const {
    return options_.seal ? seal_to(output_) : core::onnx::save(Access::unwrap(model_), output_, options_.save);
  }

  std::optional<std::uint64_t> write_verified(const Verifier& verifier) {
    if (!options_.seal) return save_verified(verifier);
    if (options_.seal->key) return seal_verified(verifier);
    // Only the recipients can open it, so it is verified before it is sealed.
    const Model opened = options_.obfuscate ? unlock(model_, opening()) : model_;
    return passes(opened, verifier) ? std::optional(write()) : std::nullopt;
  }

 private:
  /// As far as a runtime needs it. The gates stay, so that they are verified too.
  UnlockOptions opening() const {
    const ObfuscateOptions gates = options_.obfuscate.value_or(ObfuscateOptions());
    return {.key = gates.key, .predicate = gates.predicate, .keep_gates = true, .threads = options_.save.threads};
  }

  std::uint64_t seal_to(const std::string& path) const {
    return seal(model_, path, {options_.seal->key, options_.seal->recipients, options_.save});
  }

  bool passes(const std::string& path, const Verifier& verifier) {
    announce(options_, "verifying");
    return summary_.verification.emplace(verifier.run(path)).ok();
  }

  bool passes(const Model& opened, Verifier verifier) {
    if (options_.obfuscate && options_.obfuscate->key) {
      const Token bytes = token(opened, *options_.obfuscate->key);
      verifier.fixed_feed[std::string(kTokenInput)].assign(bytes.begin(), bytes.end());
    }
    const core::ScratchFolder scratch;
    opened.save(scratch / "opened.onnx", options_.save);
    return passes(scratch / "opened.onnx", verifier);
  }

  std::optional<std::uint64_t> save_verified(const Verifier& verifier) {
    return core::onnx::save_if(Access::unwrap(model_), output_, options_.save, [&](const std::string& staged) {
      return options_.obfuscate ? passes(unlock(staged, opening()), verifier) : passes(staged, verifier);
    });
  }

  std::optional<std::uint64_t> seal_verified(const Verifier& verifier) {
    core::onnx::require_not_data(Access::unwrap(model_), output_);
    core::OutputFile file(output_);
    const core::ScratchFolder scratch;
    const std::uint64_t size = seal_to(scratch / "sealed");
    const Model unsealed = unlock(scratch / "sealed", {.key = options_.seal->key, .keep_gates = true});
    if (!passes(options_.obfuscate ? unlock(unsealed, opening()) : unsealed, verifier)) return std::nullopt;
    file.copy(0, *core::InputFile::open(scratch / "sealed"), 0, size);
    if (core::onnx::is_source(Access::unwrap(model_), output_)) file.sync();
    file.commit();
    return size;
  }

  Model model_;
  std::string output_;
  const ShipOptions& options_;
  Summary& summary_;
};

/// The tolerance of float16 would hide a rewrite's small mistake, so the result is first verified without it.
Verification verify_in_float32(const Verifier& verifier, ShipOptions options) {
  options.simplify.dtype.reset();
  options.report.clear();
  const core::ScratchFolder scratch;
  const auto compiled = core::pipeline::compile(core::formats::read(verifier.original, options.load), options);
  core::onnx::save(*compiled.model, scratch / "float32.onnx", options.save);
  announce(options, "verifying in float32");
  return verifier.run(scratch / "float32.onnx");
}

/// The report is opened before the model is written, so that a path that cannot be had fails the run in time.
void open_report(std::optional<core::OutputFile>& file, const std::filesystem::path& path,
                 const std::filesystem::path& output, const core::Model& model) {
  std::error_code ignored;
  const std::string place = std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored).string();
  const std::string taken = std::filesystem::weakly_canonical(std::filesystem::absolute(output), ignored).string();
  if (place == taken || place == taken + ".data" || core::onnx::is_source(model, path.string())) {
    core::fail_usage("bad-argument", "the report would overwrite a file of the model or of the result");
  }
  core::protect::require_no_key_file(path.string());
  file.emplace(path.string());
}

/// A run from one file to another. It starts again where verifying finds values that overflow float16.
class Shipment {
 public:
  Shipment(std::string input, std::string output, const ShipOptions& options)
      : input_(std::move(input)), output_(std::move(output)), options_(options) {
    core::protect::require_no_key_file(output_);
    if (options.verify) shared_.emplace(input_);
  }

  /// Nothing where another attempt would do better, unless this is the last.
  std::optional<Summary> attempt(bool is_last) {
    announce(options_, "reading");
    auto [model, summary, outcome, changes] = core::pipeline::compile(read(), options_, overflows_);
    std::optional<core::OutputFile> report;
    if (!options_.report.empty()) open_report(report, options_.report, output_, *model);

    const std::size_t known = overflows_.size();
    const Verifier verifier = verifier_for(summary.before.format);
    if (options_.verify && options_.simplify.dtype && known == 0) {
      summary.verification = verify_in_float32(verifier, options_);
    }
    std::optional<std::uint64_t> size;
    if (!summary.verification || summary.verification->ok()) {
      Delivery delivery(Access::wrap(std::move(model)), output_, options_, summary);
      size = options_.verify ? delivery.write_verified(verifier) : delivery.write();
    }
    if (!size && !is_last && overflows_.size() > known) return std::nullopt;
    summary.after.file_bytes = size.value_or(0);
    if (!size) explain(*summary.verification, verifier, outcome.rewrite_count);
    if (report) {
      report->write(0, core::pipeline::render_report(input_, summary, changes));
      report->commit();
    }
    if (!size) throw Error(summary.verification->diagnostics);
    return summary;
  }

 private:
  std::unique_ptr<core::Model> read() const {
    if (shared_ && shared_->content()) return core::formats::read(shared_->content(), options_.load);
    return core::formats::read(input_, options_.load);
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
  std::optional<core::SharedInput> shared_;
  std::vector<std::string> overflows_;
};

}  // namespace

Summary ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  constexpr int kMostAttempts = 4;
  Shipment shipment(input.string(), output.string(), options);
  for (int attempts = 1;; ++attempts) {
    if (auto summary = shipment.attempt(attempts == kMostAttempts)) return *summary;
  }
}

Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  const core::SharedInput first(original.string());
  const core::SharedInput second(result.string());
  const Model before = Model::load(first.path(), load);
  const Model after = Model::load(second.path());
  if (after.format() != Format::Onnx) {
    core::fail_usage("not-onnx", "the result must be an ONNX model", {"the original comes first, then the result"});
  }
  if (protection(before).obfuscated || protection(after).obfuscated) {
    core::fail("key-needed", "an obfuscated model gives wrong answers without its key", "",
               {"unlock it first, or give the result's --key-file, --password or --predicate"});
  }
  return Verifier{first.path(), before.format(), options, load, conversion}.run(second.path());
}

}  // namespace lathe
