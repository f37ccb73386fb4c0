// Parses the command line by the commands' own declarations, and turns failures into an exit status.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <cstdio>
#include <new>
#include <span>

#include "base/failure.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/command.h"
#include "version.h"

namespace lathe::cli {

#define LATHE_COMMANDS(name) std::vector<Command> name##_commands();
#include "commands.inc"
#undef LATHE_COMMANDS

namespace {

constexpr std::size_t kHelpColumn = 32;

/// The help lists these first, and the others after them.
constexpr std::array<std::string_view, 8> kLeadingCommands = {"ship",   "convert", "simplify", "check",
                                                              "verify", "info",    "extract",  "merge"};

std::vector<Command> all_commands() {
  std::vector<Command> commands;
#define LATHE_COMMANDS(name) \
  for (Command & command : name##_commands()) commands.push_back(std::move(command));
#include "commands.inc"
#undef LATHE_COMMANDS
  const auto rank = [](const Command& command) {
    return std::find(kLeadingCommands.begin(), kLeadingCommands.end(), command.name);
  };
  std::stable_sort(commands.begin(), commands.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  return commands;
}

void declare(CLI::App& parser, const Flag& flag) {
  if (flag.name.starts_with('-') && flag.value.empty()) {
    parser.add_flag(flag.name)->description(flag.help)->disable_flag_override();
    return;
  }
  CLI::Option* option = parser.add_option(flag.name)->description(flag.help);
  option->option_text(flag.value.empty() ? " " : flag.value)->required(flag.count == Count::Required);
  if (flag.count != Count::Repeated) return;
  option->take_all();
  if (option->get_positional()) option->expected(0, -1)->allow_extra_args();
}

/// Declaring every command's flags takes as long as simplifying a small model, so only one that `words` name gets them.
CLI::App* declare(CLI::App& root, const Command& command, std::span<char*> words) {
  const std::size_t space = command.name.find(' ');
  CLI::App* group = space == std::string::npos ? &root : root.get_subcommand(command.name.substr(0, space));
  CLI::App* parser = group->add_subcommand(command.name.substr(space + 1), command.summary)->group("Commands");
  parser->footer("Example:\n  " + command.example);
  if (!command.run) return parser->require_subcommand(1);
  if (std::ranges::find(words, parser->get_name()) == words.end()) return parser;
  const Flags common = {{"--json", "", "Print the result as JSON"}, {"-q,--quiet", "", "Print only errors"}};
  for (const Flag& flag : command.flags + common) declare(*parser, flag);
  return parser;
}

Arguments arguments_of(const CLI::App& parser) {
  Arguments arguments;
  for (const CLI::Option* option : parser.get_options()) {
    if (option->count() > 0) arguments.add(option->get_name(), option->results());
  }
  return arguments;
}

/// A misspelt word hides behind whatever the parser missed for want of it, so it is looked for first.
[[noreturn]] void fail_to_parse(const CLI::App& root, const CLI::ParseError& error) {
  const CLI::App* parser = &root;
  std::string command = "graphlathe";
  while (!parser->get_subcommands().empty()) {
    parser = parser->get_subcommands().front();
    command += " " + parser->get_name();
  }
  std::vector<std::string> known;
  for (const CLI::App* each : parser->get_subcommands({})) known.push_back(each->get_name());
  const bool wants_command = !known.empty();
  for (const CLI::Option* each : parser->get_options()) known.push_back(each->get_name());

  std::string message = wants_command ? "a command is required" : error.what();
  std::vector<std::string> notes;
  if (const std::vector<std::string> unknown = parser->remaining(); !unknown.empty()) {
    const std::string word = unknown.front().substr(0, unknown.front().find('='));
    const char* kind = word.starts_with('-') ? "unknown flag " : wants_command ? "unknown command " : "stray argument ";
    message = kind + core::quote(word);
    notes = core::suggest(word, std::vector<std::string_view>(known.begin(), known.end()));
  }
  notes.push_back("see `" + command + " --help`");
  core::fail_usage("usage", message, notes);
}

/// Fills `arguments` as soon as they are known, so that a failure is reported in the form that the user chose.
Status run(int argc, char** argv, Arguments& arguments) {
  CLI::App root("graphlathe gets a neural network ready to ship.", "graphlathe");
  root.set_help_flag("-h,--help", "Print this help");
  root.set_version_flag("--version", "graphlathe " LATHE_VERSION, "Print the version");
  root.footer(
      "Example:\n  graphlathe ship model.onnx -o shipped.onnx\n\n"
      "Exit status: 0 done; 1 the model is faulty, unsupported or differs; 2 the command line is wrong;\n"
      "3 could not verify.");
  root.require_subcommand(1);
  root.get_formatter()->column_width(kHelpColumn);
  root.get_formatter()->label("SUBCOMMAND", "COMMAND");
  root.get_formatter()->label("Positionals", "Arguments");

  const std::vector<Command> commands = all_commands();
  std::vector<CLI::App*> parsers;
  parsers.reserve(commands.size());
  for (const Command& command : commands) parsers.push_back(declare(root, command, {argv, argv + argc}));
  try {
    root.parse(argc, argv);
  } catch (const CLI::Success& request) {
    root.exit(request);
    return Status::Done;
  } catch (const CLI::ParseError& error) {
    if (std::find(argv, argv + argc, std::string_view("--json")) != argv + argc) arguments.add("--json", {});
    fail_to_parse(root, error);
  }
  for (std::size_t i = 0; i < commands.size(); ++i) {
    if (!commands[i].run || !parsers[i]->parsed()) continue;
    arguments = arguments_of(*parsers[i]);
    return commands[i].run(arguments);
  }
  return Status::Usage;
}

Status status_of(const Error& error) {
  if (error.kind() == Error::Kind::Usage) return Status::Usage;
  return error.code() == "cannot-verify" || error.code() == "cannot-measure" ? Status::Unverified : Status::Faulty;
}

Status report_failure(const Arguments& arguments, const std::vector<Diagnostic>& diagnostics, Status status) {
  arguments.report(diagnostics);
  arguments.print("", Json::object({{"ok", false}, {"diagnostics", diagnostics}}));
  return status;
}

Status run_and_report(int argc, char** argv) {
  Arguments arguments;
  try {
    return run(argc, argv, arguments);
  } catch (const Error& error) {
    return report_failure(arguments, error.diagnostics(), status_of(error));
  } catch (const std::bad_alloc&) {
    return report_failure(arguments, {core::error("out-of-memory", "there is not enough memory")}, Status::Faulty);
  } catch (const std::exception& error) {
    return report_failure(arguments, {core::error("internal", error.what(), "", {"this is a bug in graphlathe"})},
                          Status::Faulty);
  }
}

}  // namespace
}  // namespace lathe::cli

int main(int argc, char** argv) {
  lathe::core::exit_if_an_input_is_cut_short();
  const auto status = static_cast<int>(lathe::cli::run_and_report(argc, argv));
  if (status != 0 || std::ferror(stdout) == 0) return status;
  lathe::cli::print_diagnostics({lathe::core::error("write-failed", "cannot print the result on stdout")});
  return static_cast<int>(lathe::cli::Status::Faulty);
}
