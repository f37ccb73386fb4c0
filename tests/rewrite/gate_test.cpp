// What the gate lets through, with rewrites that try to do harm.

#include <gtest/gtest.h>

#include "ir/invariants.h"
#include "ops/ops.h"
#include "rewrite/worklist.h"

namespace lathe::core::rewrite {
namespace {

/// `y = last(Neg(x))`
struct Chain {
  explicit Chain(Op last = Op::Relu, ElementType element = ElementType::Float32) {
    model.set_opset("", 18);
    ops::Builder builder(model.graph());
    negated = builder.op(Op::Neg, {model.graph().add_input("x", Type::tensor(element, Shape{4}))});
    model.graph().add_output(builder.op(last, {negated}));
  }

  /// Tries `apply` on the Neg until it fires. Returns whether it did.
  bool fires(const std::function<bool(Node&, Rewriter&)>& apply, Math level = Math::Exact) {
    std::vector<Selected> selected{{{.name = "trial", .level = level, .roots = {Op::Neg}, .apply = apply}}};
    const target::Legality legality(target::default_target(), model);
    std::deque<Touch> touches;
    Worklist worklist(model, selected, legality, touches, {});
    has_ended = worklist.run();
    held_back = worklist.held_back();
    return selected[0].fired > 0;
  }

  Model model;
  Value* negated = nullptr;
  bool has_ended = false;
  std::map<std::string, const Node*> held_back;
};

auto replacing_with(Op op, const Attributes& attributes = {}) {
  return [=](Node& node, Rewriter& rewriter) {
    return rewriter.replace(node, rewriter.op(op, {node.input(0)}, attributes));
  };
}

TEST(Gate, ALegalNodeOfTheSameTypePasses) { EXPECT_TRUE(Chain().fires(replacing_with(Op::Abs))); }

TEST(Gate, AnotherTypeIsTurnedDownAndLeavesNoNode) {
  Chain chain;
  EXPECT_FALSE(chain.fires(replacing_with(Op::IsNaN)));
  EXPECT_EQ(chain.model.graph().node_count(), 2);
}

TEST(Gate, AnOperatorThatTheTargetLacksForTheTypeIsTurnedDown) {
  EXPECT_TRUE(Chain(Op::Abs, ElementType::Float32).fires(replacing_with(Op::Atan)));
  EXPECT_FALSE(Chain(Op::Abs, ElementType::Float64).fires(replacing_with(Op::Atan)));
}

TEST(Gate, NoRandomNodeIsMade) { EXPECT_FALSE(Chain().fires(replacing_with(Op::RandomUniformLike))); }

TEST(Gate, OnlyExactRewritesPassBeforeRounding) {
  EXPECT_TRUE(Chain(Op::Floor).fires(replacing_with(Op::Abs), Math::Exact));
  EXPECT_TRUE(Chain(Op::Relu).fires(replacing_with(Op::Abs), Math::Safe));
  Chain chain(Op::Floor);
  EXPECT_FALSE(chain.fires(replacing_with(Op::Abs), Math::Safe));
  EXPECT_TRUE(chain.held_back.at("trial")->is(Op::Floor));
}

TEST(Gate, AnEditAroundItIsABug) {
  const auto rewire = [](Node& node, Rewriter&) {
    node.output()->replace_uses_with(node.input(0));
    return true;
  };
  EXPECT_THROW(Chain().fires(rewire), Error);
}

TEST(Gate, TheEndOfTheRoundsIsReported) {
  // What is kept whole is forgotten between rounds, so this fires once in each.
  const auto once_a_round = [](Node& node, Rewriter& rewriter) {
    if (rewriter.is_kept(node)) return false;
    rewriter.keep_whole(std::array{&node});
    return true;
  };
  Chain endless;
  endless.fires(once_a_round);
  EXPECT_FALSE(endless.has_ended);
  Chain finite;
  finite.fires(replacing_with(Op::Abs));
  EXPECT_TRUE(finite.has_ended);
}

TEST(Invariants, ACycleAndAValueOutOfScopeAreFound) {
  Chain cyclic;
  EXPECT_EQ(broken_invariant(cyclic.model.graph()), "");
  cyclic.negated->producer()->set_input(0, cyclic.model.graph().outputs()[0]);
  EXPECT_TRUE(broken_invariant(cyclic.model.graph()).starts_with("there is a cycle"));

  Chain leaking;
  leaking.negated->producer()->set_input(0, leaking.model.new_graph()->add_input("inner", leaking.negated->type));
  EXPECT_TRUE(broken_invariant(leaking.model.graph()).starts_with("an input is out of scope"));
}

}  // namespace
}  // namespace lathe::core::rewrite
