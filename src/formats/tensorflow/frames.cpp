#include "formats/tensorflow/frames.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/nodes.h"
#include "ir/clone.h"
#include "ir/model.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

class FrameFinder {
 public:
  explicit FrameFinder(std::vector<Diagnostic>& faults) : faults_(faults) {}

  std::vector<Frame> run(const Graph& graph, const std::vector<Node*>& order) {
    for (Node* node : order) place_node(*node);
    const auto sources = back_edges(graph);
    for (const Node* node : order) {
      if (node->attribute(kBackEdgeAttribute) != nullptr)
        check_back_edge(*node, sources.contains(node) ? sources.at(node) : nullptr);
    }
    for (const Value* output : graph.outputs()) {
      if (frame_of(output) != 0)
        report("frame-unclosed", *output->producer(),
               "an output of the graph lies within " + describe(frame_of(output)));
    }
    for (std::size_t i = 1; i < frames_.size(); ++i) {
      const std::vector<Node*>& nodes = frames_[i].nodes;
      if (std::none_of(nodes.begin(), nodes.end(), [](const Node* node) { return is_exit(*node); })) {
        report("frame-unclosed", *nodes.front(), describe(i) + " has no Exit");
      }
    }
    return std::move(frames_);
  }

 private:
  void report(std::string code, const Node& node, std::string message) {
    faults_.push_back(error(std::move(code), std::move(message), node_place(node)));
  }
  std::string describe(std::size_t frame) const {
    return frame == 0 ? "no frame" : "the frame " + quote(frames_[frame].name);
  }
  std::size_t frame_of(const Value* value) {
    return value != nullptr && value->producer() != nullptr ? results_in_[value->producer()] : 0;
  }

  std::size_t frame_of_inputs(const Node& node) {
    std::vector<std::size_t> found;
    for (const Value* input : node.inputs()) {
      if (input != nullptr) found.push_back(frame_of(input));
    }
    for (const Node* before : node.details().control_inputs) found.push_back(results_in_[before]);
    if (found.empty()) return 0;
    const auto [outer, inner] = std::minmax_element(found.begin(), found.end());
    if (*outer != *inner) {
      report("frame-nesting", node,
             fmt::format("one input lies in {}, and another in {}", describe(*inner), describe(*outer)));
    }
    return *inner;
  }

  void place_node(Node& node) {
    std::size_t frame = frame_of_inputs(node);
    if (is_enter(node)) {
      const std::string_view name = node.get_string("frame_name");
      const auto [entry, is_new] = by_name_.try_emplace(name, frames_.size());
      if (is_new) frames_.push_back({name, frame, frames_[frame].depth + 1, {}});
      if (frames_[entry->second].parent != frame) {
        report("frame-nesting", node,
               fmt::format("{} is entered from {}, and from {}", describe(entry->second), describe(frame),
                           describe(frames_[entry->second].parent)));
      }
      frame = entry->second;
    } else if (frame == 0 && (is_exit(node) || is_next_iteration(node) || node.type() == "LoopCond")) {
      report("frame-nesting", node, fmt::format("{} lies in no frame: no Enter comes before it", node.type()));
    }
    frames_[frame].nodes.push_back(&node);
    results_in_[&node] = is_exit(node) ? frames_[frame].parent : frame;
  }

  void check_back_edge(const Node& merge, const Node* next) {
    if (next == nullptr || results_in_[next] != results_in_[&merge]) {
      report("frame-nesting", merge,
             fmt::format("its NextIteration does not lie in {}", describe(results_in_[&merge])));
    } else if (merge.output() != nullptr && next->output() != nullptr &&
               merge.output()->element() != next->output()->element()) {
      report("while-carried-type", merge,
             fmt::format("a loop value goes in as {}, and comes round as {}", to_string(merge.output()->type),
                         to_string(next->output()->type)));
    }
  }

  std::vector<Diagnostic>& faults_;
  std::vector<Frame> frames_{1};
  std::map<std::string_view, std::size_t> by_name_;
  std::unordered_map<const Node*, std::size_t> results_in_;  // The frame that a node's outputs lie in.
};

/// Nodes may read each other, in any order, but nothing else may read them.
void erase_together(const std::vector<Node*>& nodes) {
  for (Node* node : nodes) {
    node->set_inputs({});
    for (Graph* subgraph : node->subgraphs()) subgraph->erase_all();
  }
  for (Node* node : nodes) node->graph().erase(*node);
}

/// Turns the nodes of one frame, which has no frames left within it, into a While.
class LoopMaker {
 public:
  LoopMaker(Graph& graph, const std::unordered_map<const Node*, Node*>& sources)
      : sources_(sources),
        body_(*graph.model().new_graph()),
        loop_(*graph.add_node(kTensorFlowDomain, "While", {}, 0)) {}

  Node& run(const Frame& frame) {
    loop_.set_name(frame.name.substr(0, frame.name.rfind("/while_context")));
    for (Node* node : frame.nodes) {
      if (sources_.contains(node)) add_carried(*node);
    }
    std::vector<Node*> scaffold;
    std::vector<Node*> inner;
    for (Node* node : frame.nodes) (dissolve(*node) ? scaffold : inner).push_back(node);
    if (condition_ == nullptr) fail_unstructured(*frame.nodes.front(), "its loop has no LoopCond");
    body_.add_output(condition_->input(0));
    for (Node* node : scaffold) node->set_inputs({});
    for (const Node* node : scaffold) {
      if (!node->is_unused()) fail_unstructured(*node, "one of its outputs has a use that no loop has");
    }
    erase_together(scaffold);
    for (Node* node : inner) body_.move_node(*node);
    attach_subgraphs();
    return loop_;
  }

 private:
  void add_carried(Node& merge) {
    const Value* entering = merge.input(merge.input(0) != nullptr ? 0 : 1);
    if (merge.inputs().size() != 2 || entering == nullptr || entering->producer() == nullptr ||
        !is_enter(*entering->producer())) {
      fail_unstructured(merge, "it does not join one Enter with one NextIteration");
    }
    loop_.set_input(loop_.inputs().size(), entering->producer()->input(0));
    loop_.add_output()->type = merge.output()->type;
    Value* argument = body_.add_input(merge.name(), merge.output()->type);
    ports_[argument] = body_.outputs().size();
    body_.add_output(sources_.at(&merge)->input(0));
    merge.output()->replace_uses_with(argument);
  }

  static bool is_loop_switch(const Node* node) {
    return node != nullptr && is_switch(*node) && producer_of(node->input(1), {"LoopCond"}) != nullptr;
  }

  /// Passes the uses of a node that only shapes the loop on to the values behind it. False for any other node.
  bool dissolve(Node& node) {
    if (is_enter(node)) {
      node.output()->replace_uses_with(node.input(0));
      for (Node* before : node.details().control_inputs) loop_.add_control_input(*before);
    } else if (is_loop_switch(&node)) {
      node.output(1)->replace_uses_with(node.input(0));
    } else if (is_exit(node)) {
      leave_through(node);
    } else if (node.type() == "LoopCond") {
      if (condition_ != nullptr) fail_unstructured(node, "its loop has another LoopCond");
      condition_ = &node;
    } else {
      return is_next_iteration(node) || sources_.contains(&node);
    }
    return true;
  }

  void leave_through(Node& exit) {
    const Node* choice = exit.input(0)->producer();
    if (!is_loop_switch(choice) || !ports_.contains(choice->input(0)))
      fail_unstructured(exit, "it does not follow the Switch of a loop value");
    exit.output()->replace_uses_with(loop_.output(ports_.at(choice->input(0))));
    for (Node* after : std::vector(exit.details().control_outputs)) after->add_control_input(loop_);
  }

  /// The body has the condition as its last output, which a copy of it keeps alone.
  void attach_subgraphs() {
    Graph& condition = *body_.model().new_graph();
    Cloner(true).copy_graph(body_, condition);
    const std::size_t last = loop_.inputs().size();
    for (std::size_t i = last; i-- > 0;) condition.remove_output(i);
    body_.remove_output(last);
    erase_unreachable(condition);
    loop_.set("cond", &condition);
    loop_.set("body", &body_);
  }

  const std::unordered_map<const Node*, Node*>& sources_;
  Graph& body_;
  Node& loop_;
  Node* condition_ = nullptr;
  std::unordered_map<const Value*, std::size_t> ports_;  // Of the body's arguments.
};

}  // namespace

void fail_unstructured(const Node& node, std::string_view cause) {
  fail("unsupported-control-flow", fmt::format("{} cannot be converted: {}", printable(node.type()), cause),
       node_place(node), {"only what tf.cond, tf.switch_case and tf.while_loop build can become If and Loop"});
}

std::unordered_map<const Node*, Node*> back_edges(const Graph& graph) {
  std::unordered_map<std::string_view, Node*> by_name;
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes) {
    if (is_next_iteration(*node)) by_name[node->name()] = node;
  }
  std::unordered_map<const Node*, Node*> sources;
  for (const Node* node : nodes) {
    const auto* name = is_merge(*node) ? node->get<std::string>(kBackEdgeAttribute) : nullptr;
    if (name != nullptr && by_name.contains(*name)) sources[node] = by_name.at(*name);
  }
  return sources;
}

std::vector<Frame> find_frames(const Graph& graph, std::vector<Diagnostic>& faults) {
  const std::vector<Node*> nodes = graph.nodes();
  const auto shapes_loop = [](const Node* node) {
    return is_enter(*node) || is_exit(*node) || is_next_iteration(*node);
  };
  if (std::none_of(nodes.begin(), nodes.end(), shapes_loop)) return {};
  const Order order = topological_order(graph);
  return order.cycle.empty() ? FrameFinder(faults).run(graph, order.nodes) : std::vector<Frame>();
}

std::vector<bool> reached_nodes(const Graph& graph) {
  const auto sources = back_edges(graph);
  std::vector<bool> reached(graph.model().node_id_limit());
  for (std::vector<Node*> pending = predecessors(graph.sink()); !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    if (reached[node->id()]) continue;
    reached[node->id()] = true;
    for (Node* before : predecessors(*node)) pending.push_back(before);
    if (sources.contains(node)) pending.push_back(sources.at(node));
  }
  return reached;
}

void erase_unreachable(Graph& graph) {
  const std::vector<bool> reached = reached_nodes(graph);
  std::vector<Node*> unreached = graph.nodes();
  std::erase_if(unreached, [&](const Node* node) { return reached[node->id()]; });
  erase_together(unreached);
}

void structure_loops(Graph& graph) {
  std::vector<Diagnostic> faults;
  std::vector<Frame> frames = find_frames(graph, faults);
  fail_on_errors(faults);
  if (frames.empty()) return;
  const auto sources = back_edges(graph);
  for (std::size_t i = frames.size(); i-- > 1;) {
    if (frames[i].depth > kMaxNesting) fail_unstructured(*frames[i].nodes.front(), "loops are nested too deeply");
    frames[frames[i].parent].nodes.push_back(&LoopMaker(graph, sources).run(frames[i]));
  }
}

}  // namespace lathe::core::tensorflow
