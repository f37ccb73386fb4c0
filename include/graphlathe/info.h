#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphlathe/model.h"

namespace lathe {

/// One input or output of a model.
struct PortInfo {
  std::string name;
  std::string type;  ///< As in `float32[batch,3]`.
};

/// A model in figures.
struct ModelInfo {
  Format format = Format::Onnx;
  std::map<std::string, std::int64_t> opsets;  ///< By domain; the default one is `ai.onnx`.
  std::vector<PortInfo> inputs;                ///< Those that the caller must feed.
  std::vector<PortInfo> outputs;
  /// The nodes of each type, those of subgraphs and functions included. Constants are not nodes.
  std::map<std::string, std::uint64_t> operators;
  std::uint64_t nodes = 0;         ///< The sum of `operators`.
  std::uint64_t parameters = 0;    ///< Elements of all constants.
  std::uint64_t weight_bytes = 0;  ///< What those take.
  std::uint64_t file_bytes = 0;    ///< The model's files together; 0 where it has none.
  /// Floating-point operations in one run, with each dynamic dimension 1 and each subgraph run once.
  /// Nothing where they were not counted.
  std::optional<double> flops;
};

/// The figures of a model of any format.
LATHE_API ModelInfo info(const Model& model);
/// The same in less memory, for a model that was loaded only to be described: it infers that model, and not a copy.
LATHE_API ModelInfo info_in_place(const Model& model);

/// As a table for people.
LATHE_API std::string to_string(const ModelInfo& info);

/// Two models side by side, under these headings.
LATHE_API std::string to_string(const ModelInfo& first, const ModelInfo& second, std::string_view first_heading,
                                std::string_view second_heading);

/// A line for each input and output.
LATHE_API std::string describe_ports(const ModelInfo& info);

/// As JSON, with the names of the members as keys.
LATHE_API std::string to_json(const ModelInfo& info);

}  // namespace lathe
