#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/platform.h"
#include "ir/tensor.h"

namespace lathe::core::tensorflow {

/// A checkpoint: `PREFIX.index`, a table of tensors, and `PREFIX.data-*`, their bytes.
class Bundle {
 public:
  explicit Bundle(std::string prefix);

  /// The tensor under `key`, whose data stays in its file; no tensor if there is none, or it holds no numbers.
  /// `slice` is empty, or a part as RestoreV2 spells it: `10 4 0,5:-`.
  Tensor find(const std::string& key, std::string_view slice);

  /// Reads the tensors that were found, and fails unless each has its checksum.
  void verify() const;

  /// The files that were opened.
  std::vector<std::shared_ptr<const InputFile>> files() const;

 private:
  struct Record;
  struct Checksum {
    std::string key;
    FileRange range;
    std::uint64_t size;
    std::uint32_t expected;
  };

  [[noreturn]] void damaged(const std::string& cause) const;
  std::string read_block(std::string_view& handle);
  Record record(const std::string& encoded) const;
  Tensor stored(const std::string& key, const Record& entry);
  Tensor assembled(const std::string& key, const Record& whole, std::string_view slice);

  std::string prefix_;
  std::shared_ptr<const InputFile> index_;
  std::map<std::string, std::string> entries_;
  std::int64_t shard_count_ = 1;
  std::map<std::int64_t, std::shared_ptr<const InputFile>> shards_;
  std::vector<Checksum> checksums_;
  std::set<std::tuple<std::int64_t, std::uint64_t, std::uint64_t, std::uint32_t>> noted_;  // So that each is read once.
  std::uint64_t allowance_ = 0;  // How many more bytes the index may expand to.
};

}  // namespace lathe::core::tensorflow
