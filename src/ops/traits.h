#pragma once

// What passes ask about an operator. Its row in the registry states them once, as in `kElementwise | singular_at({1})`.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace lathe::core::ops {

/// Flags, and three sets of input ports.
using Traits = std::uint64_t;

/// Each element of the result depends on the elements at that place of the broadcast inputs alone.
inline constexpr Traits kElementwise = 1U << 0;
/// The order of the inputs does not matter.
inline constexpr Traits kCommutative = 1U << 1;
/// Draws random numbers.
inline constexpr Traits kRandom = 1U << 2;
/// Each element of the first result is an element of a data input, chosen by its place. See `moves`.
inline constexpr Traits kMoves = 1U << 3;
/// It moves, and fills other places with the attribute `value`, or else with 0.
inline constexpr Traits kFills = 1U << 4;
/// Gives the elements of its first input, in the same order, under another shape.
inline constexpr Traits kReshapes = 1U << 5;
/// Each element of the first result is an element of a data input, chosen by its size. See `picks`.
inline constexpr Traits kPicks = 1U << 6;
/// Has `axes` and `keepdims`.
inline constexpr Traits kReduces = 1U << 7;
/// Combines the elements of each window, or of each whole channel.
inline constexpr Traits kPools = 1U << 8;
/// Rescales by statistics of its input.
inline constexpr Traits kNormalizes = 1U << 9;
/// Sums products, in an order that is up to the runtime. So nothing can depend on the last bits of its result.
inline constexpr Traits kLayer = 1U << 10;
/// Its result is small however large its inputs are, except for the data inputs. See `bounded_by`.
inline constexpr Traits kBounded = 1U << 11;
/// On finite inputs its result is finite, and at most a few times as large.
inline constexpr Traits kModerate = 1U << 12;
/// Its result may be far larger than its inputs.
inline constexpr Traits kGrows = 1U << 13;
/// Reads the shape of its first input, and none of its elements.
inline constexpr Traits kReadsShape = 1U << 14;
/// Says that a model is quantised. Runtimes find it beside the operator that it serves, so it is never folded or moved.
inline constexpr Traits kQuantizes = 1U << 15;
/// Rounds its step inputs to whole numbers, which they often are but for their last bit. See `rounds`.
inline constexpr Traits kRounds = 1U << 16;
/// Gives a truth for each pair of elements.
inline constexpr Traits kCompares = 1U << 17;
/// Gives an angle, which jumps by half a turn where its input passes through a pole.
inline constexpr Traits kPhase = 1U << 18;
/// Its floats are scales, coordinates or angles, which float16 has too few digits for.
inline constexpr Traits kNeedsDigits = 1U << 19;
/// Its inputs after the first configure it, and are attributes in some opsets or might be.
inline constexpr Traits kSettingInputs = 1U << 20;
/// No spatial axis of its result is empty.
inline constexpr Traits kSpatial = 1U << 21;

/// What an input is to its operator. The number is where its set of ports starts among the bits.
enum class Role : std::uint8_t {
  Data = 32,      // Its elements, or their size, reach the result.
  Step = 40,      // The result jumps with it, so its last bit may matter.
  Singular = 48,  // The result has a pole or is undefined where it is 0, or beyond some bound.
};

/// The last port of a set stands for all later ones too.
inline constexpr std::size_t kLastPort = 7;
using Ports = std::initializer_list<std::size_t>;
inline constexpr Ports kAllPorts = {0, 1, 2, 3, 4, 5, 6, kLastPort};

constexpr Traits with_role(Role role, Ports ports) {
  Traits traits = 0;
  for (const std::size_t port : ports) traits |= Traits{1} << (static_cast<std::size_t>(role) + port);
  return traits;
}

constexpr bool has_role(Traits traits, Role role, std::size_t port) {
  return (traits >> (static_cast<std::size_t>(role) + std::min(port, kLastPort)) & 1U) != 0;
}

constexpr bool has_role(Traits traits, Role role) {
  return (traits >> static_cast<std::size_t>(role) & ((Traits{2} << kLastPort) - 1)) != 0;
}

constexpr Traits moves(Ports data = {0}) { return kMoves | with_role(Role::Data, data); }
constexpr Traits picks(Ports data = {0}) { return kPicks | with_role(Role::Data, data); }
constexpr Traits bounded_by(Ports data) { return kBounded | with_role(Role::Data, data); }
constexpr Traits steps_at(Ports ports) { return with_role(Role::Step, ports); }
constexpr Traits rounds(Ports ports = {0}) { return kRounds | steps_at(ports); }
constexpr Traits singular_at(Ports ports) { return with_role(Role::Singular, ports); }

inline constexpr Traits kView = kReshapes | moves();
inline constexpr Traits kComparison = kCompares | steps_at({0, 1});

}  // namespace lathe::core::ops
