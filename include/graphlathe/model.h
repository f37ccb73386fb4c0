#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"
#include "graphlathe/options.h"

namespace lathe {
namespace api {
class Session;
}

class Graph;  // In graphlathe/graph.h.

/// A model in memory. Its weights stay in their files until they are needed. Copies of a Model refer to one model.
/// Calls may come from any thread, and take their turns.
class LATHE_API Model {
 public:
  /// An ONNX model with an empty graph.
  static Model create(int opset = 18);
  /// Reads an ONNX, TensorFlow or TFLite model, whichever the content is. Throws if it is faulty.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// As `load`, from a file's content.
  static Model from_bytes(std::string bytes, const LoadOptions& options = {});

  // There is no move, which would leave an empty model behind.
  Model(const Model&) = default;
  Model& operator=(const Model&) = default;

  /// Writes ONNX. A failure leaves whatever was at `path` as it was.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// The content of an ONNX file that holds all its weights.
  std::string to_bytes() const;

  /// A model that shares nothing that can change with this one.
  Model clone() const;
  /// What its operators are: those of the file that it was read from, until it is converted.
  Format format() const;
  /// Where the file bent its standard.
  std::vector<Diagnostic> warnings() const;

  /// The main graph, to read and to edit.
  Graph graph() const;
  /// The version that it imports of a domain; 0 if there is none.
  int opset(std::string_view domain = {}) const;
  /// Imports a domain of operators. Throws if it has another version of it, since that would change their meaning.
  void import_domain(std::string_view domain, int version) const;
  /// Its `metadata_props`.
  std::map<std::string, std::string> metadata() const;
  /// Adds or replaces an entry.
  void set_metadata(std::string_view key, std::string value) const;

  /// The part of an ONNX model that computes the values `outputs` from the values `inputs`, as a new model. Without
  /// `outputs` they are the model's own; without `inputs`, those of its own that are needed.
  Model extract(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const;

 private:
  friend struct Access;
  explicit Model(std::shared_ptr<api::Session> session) : session_(std::move(session)) {}

  std::shared_ptr<api::Session> session_;
};

}  // namespace lathe
