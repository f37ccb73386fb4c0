#pragma once

#include <string>
#include <string_view>

namespace lathe::core::tensorflow {

/// The message that a file holds.
enum class Message { None, GraphDef, SavedModel, MetaGraph };

/// Which message `text` starts like, in protobuf's text format.
Message text_message(std::string_view text);

/// The binary encoding of a message in text format, so that one reader serves both. Errors name `file_name`.
std::string text_to_binary(std::string_view text, Message message, const std::string& file_name);

}  // namespace lathe::core::tensorflow
