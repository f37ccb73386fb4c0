#pragma once

#include <string>
#include <vector>

#include "base/platform.h"
#include "graphlathe/error.h"

namespace lathe::core::protect {

/// A file that may hold the weights of an earlier, unprotected model.
struct PlainFile {
  std::string path;
  FileId id;
};

/// The external data of the model that is now at `output`, and whatever has the name that such data gets.
std::vector<PlainFile> plain_files_at(const std::string& output);

/// One for each of these files that is still there.
std::vector<Diagnostic> warn_of_plain_files(const std::vector<PlainFile>& files);

}  // namespace lathe::core::protect
