#include "pipeline/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "pipeline/figures.h"
#include "protect/summary.h"
#include "simplify/simplify.h"

namespace lathe::core::pipeline {
namespace {

constexpr std::size_t kMostDrawings = 24;
constexpr std::size_t kMostRows = 200;
constexpr std::uint64_t kSmallestWeightShare = 10000;  // One part in so many of the largest.

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #59636e; --line: #d1d9e0; --box: #f6f8fa;
  --old: #b3381f; --old-box: #fdece7; --new: #17703a; --new-box: #e3f6e9; }
@media (prefers-color-scheme: dark) { :root { --page: #12161c; --ink: #e6edf3; --faint: #9ba7b4; --line: #39424d;
  --box: #1c222b; --old: #ff9a82; --old-box: #3b1f1a; --new: #6fdd8b; --new-box: #15301e; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.5em; } h2 { font-size: 1.15em; margin-top: 2em; border-bottom: 1px solid var(--line); }
table { border-collapse: collapse; } th { color: var(--faint); font-weight: 500; }
td, th { padding: .15em 1.5em .15em 0; text-align: left; vertical-align: top; } .n { text-align: right; white-space: nowrap; }
pre, .card { background: var(--box); border-radius: 6px; padding: .7em 1em; } pre { white-space: pre-wrap; }
.cards { display: flex; flex-wrap: wrap; gap: .8em; } .card { flex: 1; min-width: 11em; }
.card b { display: block; font-size: 1.25em; } .faint { color: var(--faint); }
.good { color: var(--new); } .bad { color: var(--old); }
.bar { height: 6px; margin: 3px 0; background: var(--faint); } .bar + .bar { background: var(--new); }
figure { margin: 1em 0; padding: .7em 1em; border: 1px solid var(--line); border-radius: 6px; }
.pair { display: grid; grid-template-columns: 1fr auto 1fr; gap: 1em; align-items: center; justify-items: center; }
svg { max-width: 100%; height: auto; } svg path { fill: none; stroke: var(--faint); }
svg rect { fill: var(--box); stroke: var(--line); } svg text { fill: var(--ink); text-anchor: middle; font-size: 12px; }
svg .type { fill: var(--faint); font-size: 9px; } svg .more rect { stroke-dasharray: 4 3; fill: none; }
.before .changed rect { fill: var(--old-box); stroke: var(--old); }
.after .changed rect { fill: var(--new-box); stroke: var(--new); }
</style>
)";

/// Any text as HTML that shows it, and does nothing.
std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

std::string shortened(std::string_view text, std::size_t most) {
  if (text.size() <= most) return escaped(text);
  while (most > 0 && (static_cast<unsigned char>(text[most - 1]) & 0xC0U) == 0x80U) --most;  // Within a character.
  return escaped(text.substr(0, most - 1)) + "&hellip;";
}

std::string preformatted(std::string_view text) {
  std::string html = "<pre>";
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    html += escaped(text.substr(start, end - start)) + "\n";
    start = end + 1;
  }
  return html + "</pre>";
}

/// `rows` are whole `tr` elements.
std::string table(std::string_view title, std::string_view heading, std::vector<std::string> rows) {
  if (rows.empty()) return "";
  const std::size_t hidden = rows.size() - std::min(rows.size(), kMostRows);
  rows.resize(rows.size() - hidden);
  return fmt::format("<h2>{}</h2><table><tr>{}</tr>\n{}</table>{}\n", title, heading, join(rows, "\n"),
                     hidden > 0 ? fmt::format("<p class=faint>and {} more</p>", hidden) : "");
}

std::string cards(const Summary& summary) {
  const auto before = totals(summary.before);
  const auto after = totals(summary.after);
  std::string html;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (!after[i].figure) continue;
    html += fmt::format("<div class=card><span class=faint>{}</span><b>{}{}</b>{}</div>", after[i].label,
                        before[i].figure ? before[i].text() + " &rarr; " : "", after[i].text(),
                        change(before[i], after[i]));
  }
  return "<div class=cards>" + html + "</div>\n";
}

std::string verification(const Summary& summary) {
  if (!summary.verification) return "<p class=faint>The result was not verified.</p>";
  const Verification& found = *summary.verification;
  if (found.ok()) return "<div class=good>" + preformatted(to_string(found)) + "</div>";
  return "<div class=bad>" + preformatted(to_string(found.diagnostics)) + "</div>";
}

std::string quantization(const Summary& summary) {
  return summary.quantization ? "<h2>Quantisation</h2>" + preformatted(to_string(*summary.quantization)) + "\n" : "";
}

/// Two bars, of which the longest of a table has `most`.
std::string bars(std::uint64_t before, std::uint64_t after, std::uint64_t most) {
  const auto width = [&](std::uint64_t count) { return (300 * count + most - 1) / std::max<std::uint64_t>(most, 1); };
  return fmt::format(R"(<div class=bar style="width:{}px"></div><div class=bar style="width:{}px"></div>)",
                     width(before), width(after));
}

std::string weights(Weights before, Weights after) {
  Weights largest = before;
  for (const auto& [key, bytes] : after) largest[key] = std::max(largest[key], bytes);
  std::vector<std::pair<Weights::key_type, std::uint64_t>> order(largest.begin(), largest.end());
  std::ranges::stable_sort(order, std::greater(), [](const auto& entry) { return entry.second; });
  const auto size = [](std::uint64_t bytes) { return Total{"", static_cast<double>(bytes), "B"}.text(); };
  std::vector<std::string> rows;
  for (const auto& [key, bytes] : order) {
    if (bytes <= order[0].second / kSmallestWeightShare) break;
    rows.push_back(fmt::format("<tr><td>{}<td>{}<td class=n>{}<td class=n>{}<td>{}</tr>", escaped(key.first),
                               key.second, size(before[key]), size(after[key]),
                               bars(before[key], after[key], order[0].second)));
  }
  return table("Weights", "<th>read by<th>type<th class=n>before<th class=n>after", rows);
}

std::string operators(const Summary& summary) {
  Counts largest = summary.before.operators;
  for (const auto& [type, count] : summary.after.operators) largest[type] = std::max(largest[type], count);
  const auto order = most_first(largest);
  std::vector<std::string> rows;
  for (const auto& entry : order) {
    const std::uint64_t before = count_of(summary.before.operators, entry.first);
    const std::uint64_t after = count_of(summary.after.operators, entry.first);
    rows.push_back(fmt::format(R"(<tr><td>{}<td class=n>{}<td class="n {}">{}<td>{}</tr>)", escaped(entry.first),
                               before, after == before ? "faint" : "", after, bars(before, after, order[0].second)));
  }
  return table("Operators", "<th><th class=n>before<th class=n>after", rows);
}

std::string rewrites(const Summary& summary) {
  std::map<std::string, std::string> meanings;
  for (const rewrite::Rewrite& each : simplify::builtin_rewrites()) meanings.emplace(each.name, each.summary);
  std::vector<std::string> rows;
  for (const auto& [name, count] : most_first(summary.rewrites)) {
    rows.push_back(fmt::format(R"(<tr><td style="white-space:nowrap">{}<td class=n>{}<td class=faint>{}</tr>)",
                               escaped(name), count, escaped(meanings[name])));
  }
  return table("Rewrites", "<th><th class=n>times<th>", rows);
}

std::string ports(const ModelInfo& info) {
  std::vector<std::string> rows;
  for (const auto* side : {&info.inputs, &info.outputs}) {
    for (const PortInfo& port : *side) {
      rows.push_back(fmt::format("<tr><td class=faint>{}<td>{}<td>{}</tr>", side == &info.inputs ? "input" : "output",
                                 escaped(port.name), escaped(port.type)));
    }
  }
  return table("Inputs and outputs", "", rows);
}

/// Each box goes one row above the highest that reads it.
std::vector<int> rows_from_bottom(const Excerpt& boxes) {
  std::vector<int> rows(boxes.size());
  for (std::size_t round = 0; round < boxes.size(); ++round) {
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      for (const std::size_t input : boxes[i].inputs) rows[input] = std::max(rows[input], rows[i] + 1);
    }
  }
  return rows;
}

std::string drawing(const Excerpt& boxes, std::string_view side) {
  constexpr int kWidth = 150;
  constexpr int kHeight = 32;
  constexpr int kColumn = kWidth + 14;
  constexpr int kRow = kHeight + 16;
  constexpr int kMargin = 30;  // For edges that go round boxes.
  const std::vector<int> rows = rows_from_bottom(boxes);
  const int top = *std::max_element(rows.begin(), rows.end());
  std::vector<int> filled(static_cast<std::size_t>(top) + 1);
  std::vector<int> places;
  places.reserve(rows.size());
  for (const int row : rows) places.push_back(filled[static_cast<std::size_t>(row)]++);
  const int width = *std::max_element(filled.begin(), filled.end()) * kColumn + 2 * kMargin;
  const auto x = [&](std::size_t i) {
    return (width + (2 * places[i] + 1 - filled[static_cast<std::size_t>(rows[i])]) * kColumn) / 2;
  };
  const auto y = [&](std::size_t i) { return (top - rows[i]) * kRow + 1; };

  std::string edges;
  std::string nodes;
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    const Box& box = boxes[i];
    for (const std::size_t from : box.inputs) {
      // An edge that skips rows goes round the outside; a curve reaches three quarters of the way to its handles.
      const int middle = (x(from) + x(i)) / 2;
      const int handle = middle + ((2 * middle < width ? 2 : width - 2) - middle) * 4 / 3;
      const bool direct = rows[from] - rows[i] == 1;
      const int start = y(from) + kHeight;
      edges += fmt::format(R"(<path d="M{} {}C{} {} {} {} {} {}"/>)", x(from), start, direct ? x(from) : handle,
                           start + (direct ? 8 : 0), direct ? x(i) : handle, y(i) - (direct ? 8 : 0), x(i), y(i));
    }
    constexpr std::array<std::string_view, 3> kClasses = {"kept", "changed", "more"};
    nodes += fmt::format(
        R"svg(<g class="{}" transform="translate({} {})"><title>{} {}</title><rect x="{}" width="{}" height="{}" rx="5"/><text y="{}">{}</text><text class="type" y="27">{}</text></g>)svg",
        kClasses[static_cast<std::size_t>(box.kind)], x(i), y(i), shortened(box.name, 200), shortened(box.detail, 200),
        -kWidth / 2, kWidth, kHeight, box.detail.empty() ? 20 : 14, shortened(box.label, 22),
        shortened(box.detail, 29));
  }
  return fmt::format(
      R"(<svg class="{0}" role="img" aria-label="{0}" width="{1}" height="{2}" viewBox="0 0 {1} {2}">{3}{4}</svg>)",
      side, width, top * kRow + kHeight + 2, edges, nodes);
}

std::string drawings(const std::vector<Change>& changes) {
  if (changes.empty()) return "";
  std::string html =
      "<h2>Changes</h2><p class=faint>Each drawing shows what leads to a node that stayed: <span "
      "class=bad>removed</span> nodes on the left, <span class=good>new</span> ones on the right. Constants are left "
      "out. A TensorFlow or TFLite model is shown in ONNX operators on both sides.</p>\n";
  for (std::size_t i = 0; i < std::min(changes.size(), kMostDrawings); ++i) {
    const Change& each = changes[i];
    const Box& anchor = each.before.front();
    html += fmt::format(
        "<figure><figcaption><b>{}</b> <span class=faint>{} before {} {}</span></figcaption><div "
        "class=pair>{}<span>&rarr;</span>{}</div></figure>\n",
        counted(each.count, "place"), each.count > 1 ? "such as" : "", escaped(anchor.label),
        shortened(anchor.name, 120), drawing(each.before, "before"), drawing(each.after, "after"));
  }
  if (changes.size() > kMostDrawings)
    html += fmt::format("<p class=faint>and {} more</p>", changes.size() - kMostDrawings);
  return html;
}

std::string notes(const Shipped& shipped) {
  const Summary& summary = shipped.summary;
  std::string html;
  for (const std::string& remark : summary.remarks) html += "<p>" + escaped(remark) + "</p>";
  if (shipped.obfuscated) html += preformatted(protect::describe_gates(*shipped.obfuscated));
  if (summary.sealed) html += "<p>The result is sealed as an age file.</p>";
  if (!summary.diagnostics.empty()) html += preformatted(to_string(summary.diagnostics));
  return html.empty() ? "" : "<h2>Notes and warnings</h2>" + html + "\n";
}

}  // namespace

std::string render_report(std::string_view title, const Shipped& shipped, const Compiled& compiled) {
  const Summary& summary = shipped.summary;
  return std::string(kHead) +
         fmt::format("<title>{0}</title></head><body><h1>{0}</h1><p class=faint>graphlathe: {1} &rarr; {2}</p>\n",
                     escaped(title), format_line(summary.before), format_line(summary.after)) +
         cards(summary) + verification(summary) + quantization(summary) + notes(shipped) + ports(summary.after) +
         weights(compiled.weights_before, weigh(*compiled.model)) + operators(summary) + rewrites(summary) +
         drawings(compiled.changes) + "</body></html>\n";
}

}  // namespace lathe::core::pipeline
