#pragma once

// What the parts of the Attention fusion share.

#include <cstdint>

#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {

/// Softmax(scale * query * key + mask) * value, as it was found.
struct Attention {
  Value* query = nullptr;
  Value* key = nullptr;  // With its last two axes swapped, as the product takes it.
  Value* value = nullptr;
  double scale = 1;
  Value* mask = nullptr;       // Added to the scores; or bool, and true where a key takes part.
  bool mask_inverted = false;  // True where a key is left out.
  bool zeroes_nan = false;     // Where(IsNaN(weights), 0, weights) follows the Softmax.
  Node* end = nullptr;
  Ints end_perm;  // From the axes of the operator's result to those of an Einsum at the end.
  Nodes nodes;
};

/// Takes the scale and the product off `scores`, which gives the query and the key.
bool match_product(Attention& found, Value* scores, Rewriter& rewriter);
/// The keys with their axes back in order.
Value* untransposed_key(const Attention& found, Rewriter& rewriter);
/// The result of an operator that computes the same; null where none does.
Value* attention_operator(const Attention& found, const Node& softmax, Rewriter& rewriter);
/// For scores that are reshaped before the Softmax.
bool fuse_regrouped_attention(Node& softmax, Rewriter& rewriter);

/// The mask in a form that means the same to the operator; null where there is none, or it would hide a NaN.
Value* operator_mask(const Attention& found, Rewriter& rewriter);

/// For grouped queries, exporters repeat each head of the keys and values. Takes both back to the heads before that.
void share_heads(Value*& keys, Value*& values);

/// Adds or replaces.
void set_attribute(Attributes& attributes, Attribute attribute);

}  // namespace lathe::core::simplify::fusion
