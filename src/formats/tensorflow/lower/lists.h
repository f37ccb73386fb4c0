#pragma once

// TensorLists and TensorArrays. A list is lowered to a tensor that stacks its items where they are known to have one
// shape, and to an ONNX sequence otherwise. A TensorArray is its flow value: TensorFlow threads that through every
// write, so it stands for the contents, and the handle only says which array is meant.

#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {

/// The node that made the list which `value` is a state of; null if `value` is no list.
const Node* list_origin(Translation& translation, const Value* value);

/// Whether the maker of a list fixes the whole shape of its items, so that it is a tensor throughout.
bool is_dense(const Site& s, const Node& origin);
/// Whether it fixes their rank.
bool has_item_rank(const Site& s, const Node& origin);

/// `list`, lowered in either form, as a sequence.
Value* as_sequence(Builder& b, Value* list);

/// The operands of a node that reads or writes one item.
struct ItemAccess {
  const Value* list;
  const Value* index;  // Null for a write at the end.
  const Value* item;   // Written or read.
};

std::optional<ItemAccess> item_read(const Node* node);
std::optional<ItemAccess> item_write(const Node* node);

/// Of a list that has just been made and has no items yet: its lowered size. Null for any other value.
Value* blank_size(const Site& s, const Value* list);

/// Whether `node` puts the items of its list together, so that TensorFlow too needs them to have one shape.
bool needs_one_shape(const Node& node);

}  // namespace lathe::core::tensorflow
