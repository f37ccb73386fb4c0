#include "pipeline/folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/failure.h"
#include "base/process.h"
#include "base/text.h"
#include "formats/formats.h"
#include "pipeline/ship.h"

namespace lathe::core::pipeline {
namespace {

namespace fs = std::filesystem;

/// What lies in a folder, by relative paths, in order.
struct Listing {
  std::set<fs::path> folders;
  std::set<fs::path> files;
};

/// A model cache holds links to files, which count as those. A clone's history holds the old weights, and is left out.
Listing list_folder(const fs::path& root, bool with_history) {
  Listing listing;
  for (auto entry = fs::recursive_directory_iterator(root); entry != fs::recursive_directory_iterator(); ++entry) {
    const fs::path name = entry->path().lexically_relative(root);
    if (entry->path().filename() == ".git" && !with_history) {
      entry.disable_recursion_pending();
    } else if (entry->is_directory() && !entry->is_symlink()) {
      listing.folders.insert(name);
    } else if (entry->is_regular_file()) {
      listing.files.insert(name);
    } else {
      fail("file-unreadable", "this is neither a file, a link to one, nor a folder", entry->path().string());
    }
  }
  return listing;
}

/// The absolute path, with the links in its folder resolved, and without a slash at its end.
fs::path settled(const fs::path& path) {
  const fs::path whole = fs::weakly_canonical(fs::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

/// Only an earlier result, or the input itself, is replaced: anything else in the folder would be lost.
void require_replaceable(const fs::path& output, const Listing& input) {
  if (!fs::exists(output)) return;
  if (!fs::is_directory(output))
    fail("write-failed", "the result of a folder is a folder, and this is a file", output.string());
  for (const fs::path& file : list_folder(output, /*with_history=*/true).files) {
    const bool is_weights = file.extension() == ".data" && file.stem().extension() == ".onnx";
    if (input.files.contains(file) || (is_weights && input.files.contains(fs::path(file).replace_extension())))
      continue;
    fail("write-failed", fmt::format("the folder holds {}, which would be lost", quote(file.string())), output.string(),
         {"give a new folder, an empty one, or one that an earlier run wrote"});
  }
}

void require_fit_for_folder(const ShipOptions& options, std::size_t model_count) {
  if (options.seal || options.obfuscate) {
    fail_usage("bad-argument", "a folder cannot be protected, since its other files would stay readable",
               {"ship each model by itself"});
  }
  if (!options.report.empty() && model_count > 1)
    fail_usage("bad-argument", "a report is about one model, and the folder has several");
}

/// Those that are neither a model nor its external data.
std::vector<fs::path> other_files(const fs::path& root, const Listing& listing, const std::vector<fs::path>& models) {
  std::vector<std::optional<FileId>> own;
  for (const fs::path& name : models) {
    const std::unique_ptr<Model> model = formats::read((root / name).string());
    fail_on_errors(model->diagnostics);
    for (const auto& source : model->sources) own.push_back(source->id());
  }
  std::vector<fs::path> others;
  std::ranges::copy_if(listing.files, std::back_inserter(others), [&](const fs::path& name) {
    return std::ranges::count(own, file_id((root / name).string())) == 0;
  });
  return others;
}

void add_figures(ModelInfo& total, const ModelInfo& one) {
  for (const auto& [type, count] : one.operators) total.operators[type] += count;
  for (const auto& [domain, version] : one.opsets) total.opsets[domain] = std::max(total.opsets[domain], version);
  total.nodes += one.nodes;
  total.parameters += one.parameters;
  total.weight_bytes += one.weight_bytes;
  total.file_bytes += one.file_bytes;
}

void add_model(Summary& total, Summary one) {
  add_figures(total.before, one.before);
  add_figures(total.after, one.after);
  for (const auto& [name, count] : one.rewrites) total.rewrites[name] += count;
  std::ranges::copy(one.diagnostics, std::back_inserter(total.diagnostics));
  if (const auto& verified = one.verification) {
    if (!total.verification) total.verification = {.outcome = verified->outcome, .runtime = verified->runtime};
    total.verification->runs += verified->runs;
    total.verification->segments += verified->segments;
    total.verification->largest_error = std::max(total.verification->largest_error, verified->largest_error);
  }
  total.models.push_back(std::move(one));
}

/// No call replaces a folder that holds files, so the old one steps aside first, and comes back on a failure.
void put_in_place(const fs::path& made, const fs::path& output, const fs::path& aside) {
  stop_if_interrupted();
  const bool replaces = fs::exists(output);
  if (replaces) {
    fs::permissions(made, fs::status(output).permissions());
    fs::rename(output, aside);
  }
  std::error_code failure;
  fs::rename(made, output, failure);
  if (!failure) return;
  if (replaces) fs::rename(aside, output);
  fail("write-failed", "cannot put the folder in place: " + failure.message(), output.string());
}

}  // namespace

bool is_folder_of_models(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) && !fs::exists(path / "saved_model.pb", ignored) &&
         !fs::exists(path / "saved_model.pbtxt", ignored);
}

Summary ship_folder(const fs::path& input, const fs::path& output, const ShipOptions& options) try {
  const Listing listing = list_folder(input, /*with_history=*/false);
  std::vector<fs::path> models;
  std::ranges::copy_if(listing.files, std::back_inserter(models),
                       [](auto& name) { return name.extension() == ".onnx"; });
  if (models.empty()) {
    fail("not-a-model", "this is a folder, and it has no saved_model.pb and no .onnx file", input.string(),
         {"give a model's file, the folder of a SavedModel, or a folder of ONNX models"});
  }
  require_fit_for_folder(options, models.size());
  const fs::path destination = settled(output);
  const auto lies_in = [](const fs::path& path, const fs::path& folder) {
    return path != folder && *path.lexically_relative(folder).begin() != "..";
  };
  if (lies_in(destination, settled(input)))
    fail_usage("bad-argument", "the result cannot lie within the input's folder");
  // The shell would be left in a deleted folder, where all files seem lost.
  if (const fs::path here = settled("."); here == destination || lies_in(here, destination)) {
    fail_usage("bad-argument", "the result replaces its folder, so that cannot be or hold the current one",
               {"run the command from outside that folder"});
  }
  if (!options.report.empty() && lies_in(settled(options.report), destination))
    fail_usage("bad-argument", "the report cannot lie within the result's folder");
  require_replaceable(destination, listing);
  const std::vector<fs::path> others = other_files(input, listing, models);

  const ScratchFolder scratch(destination.parent_path());
  const fs::path made = scratch / "new";
  fs::create_directory(made);
  for (const fs::path& name : listing.folders) fs::create_directory(made / name);
  for (const fs::path& name : others) {
    stop_if_interrupted();
    fs::copy_file(input / name, made / name);
  }
  Summary total;
  for (const fs::path& name : models) {
    ShipOptions own = options;
    if (options.progress)
      own.progress = [&](std::string_view stage) {
        options.progress(fmt::format("{}: {}", printable(name.string()), stage));
      };
    Summary one = pipeline::ship(input / name, made / name, own).summary;
    one.file = name.string();
    add_model(total, std::move(one));
  }
  total.remarks.push_back(
      fmt::format("{} done, and {} copied", counted(models.size(), "model"), counted(others.size(), "other file")));
  require_replaceable(destination, listing);
  put_in_place(made, destination, scratch / "old");
  return total;
} catch (const fs::filesystem_error& failure) {
  fail("write-failed", "cannot copy the folder: " + failure.code().message(), failure.path1().string());
}

}  // namespace lathe::core::pipeline
