#include "tools/report/command.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <memory>

#include "lib/config/parse.h"
#include "tools/common/error.h"
#include "tools/report/run.h"

namespace gleaner::tools {
namespace {

using report::Finding;
using report::Format;
using report::Measure;

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

// An option that takes one of some words, and calls `choose` with the value of each one given.
template <typename Value>
CLI::Option* add_choice(CLI::App& app, const std::string& name, const Choices<Value>& choices,
                        const std::function<void(Value)>& choose, const std::string& help) {
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  const auto take = [=](const std::string& word) {
    for (const auto& [known, value] : choices) {
      if (is_one_of(unwrap(word), {known})) return choose(value);
    }
    throw Error(name.substr(name.find("--")) + " takes " + words + ", not \"" + word + "\"");
  };
  return app.add_option(name, CLI::callback_t{}, help)->type_name(words)->each(take);
}

// An option that may be repeated, and takes one argument each time so that files may follow it.
CLI::Option* repeatable(CLI::Option* option) {
  return option->expected(1)->allow_extra_args(false)->take_all();
}

}  // namespace

void add_report_command(CLI::App& app) {
  const auto owner = std::make_shared<report::Request>();
  report::Request& request = *owner;
  CLI::App& command = *app.add_subcommand("report", "Show which call stacks leak");
  command.callback([owner] { report::run(*owner); });

  command
      .add_option("source", request.inputs,
                  "A file that GLEANER_REPORT wrote, - for standard input, or the id of a running "
                  "process. Several are merged")
      ->type_name("FILE|PID")
      ->required();
  command
      .add_option("-o,--output", request.output, "Write here, in the format that the name implies")
      ->type_name("FILE");
  add_choice<Format>(
      command, "-f,--format",
      {{"text", Format::kText},
       {"html", Format::kHtml},
       {"pprof", Format::kPprof},
       {"folded", Format::kFolded},
       {"json", Format::kJson}},
      [&](Format format) { request.format = format; }, "The output's format");
  add_choice<Measure>(
      command, "--measure", {{"lost", Measure::kLost}, {"growing", Measure::kGrowing}},
      [&](Measure measure) { request.measure = measure; },
      "What folded stacks count, and what pprof shows first (default: lost)");
  const CLI::Validator whole_number(
      [](const std::string& text) {
        const bool is_whole = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
        return is_whole ? "" : "\"" + text + "\" is not a whole number";
      },
      "");
  command
      .add_option("--top", request.top,
                  "Entries in each section of the text; 0 for all (default: 10)")
      ->type_name("N")
      ->check(whole_number);
  command
      .add_option("--depth", request.depth, "Add up stacks whose innermost N frames are the same")
      ->type_name("N")
      ->check(whole_number);

  const CLI::Validator directory = CLI::ExistingDirectory.description("");
  command
      .add_option("--sysroot", request.search.sysroot,
                  "The root directory of the process's container or machine")
      ->type_name("DIR")
      ->check(directory);
  repeatable(command.add_option("--debug-dir", request.search.debug_directories,
                                "Look here too for debug files and unstripped binaries"))
      ->type_name("DIR")
      ->check(directory);
  repeatable(command.add_option("-s,--suppressions", request.suppression_files,
                                "Leave out the sites that its leak:PATTERN lines match"))
      ->type_name("FILE");

  CLI::Option* fail_on = add_choice<Finding>(
      command, "--fail-on",
      {{"lost", Finding::kLost}, {"growing", Finding::kGrowing}, {"misuse", Finding::kMisuse}},
      [&](Finding finding) { request.fail_on.insert(finding); },
      "Exit with status 1 if there is any; several are separated by commas");
  repeatable(fail_on)->delimiter(',');
  const auto tolerate = [&](const std::string& text) {
    const std::optional<std::uint64_t> bytes = parse_size(unwrap(text));
    if (!bytes) throw Error("--tolerate takes a size such as 64K or 1.5M, not \"" + text + "\"");
    request.tolerated_bytes = *bytes;
  };
  command
      .add_option_function<std::string>("--tolerate", tolerate,
                                        "Fail only for more lost or grown memory than this")
      ->type_name("SIZE")
      ->needs(fail_on);
}

}  // namespace gleaner::tools
