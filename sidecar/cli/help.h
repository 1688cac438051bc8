// What is derived from the grammar: examples, the manual page and completion.
#pragma once

#include <CLI/CLI.hpp>

namespace varve::cli {

// The subcommands that users see.
inline std::vector<const CLI::App*> listed_commands(const CLI::App& app) {
  return app.get_subcommands(
      [](const CLI::App* each) { return !each->get_name().empty() && !each->get_group().empty(); });
}

// With those of its option groups.
inline std::vector<const CLI::Option*> all_options(const CLI::App& command) {
  auto options = command.get_options();
  for (const CLI::App* group :
       command.get_subcommands([](const CLI::App* each) { return each->get_name().empty(); })) {
    for (const CLI::Option* option : group->get_options()) {
      if (option != group->get_help_ptr()) options.push_back(option);
    }
  }
  return options;
}

// "varve branch create".
inline std::string command_path(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return (parent != nullptr ? command_path(*parent) + ' ' : "") + command.get_name();
}

// examples.cc. Adds them to the footer of the command, and of each below it.
void add_examples(CLI::App& command);

// manual.cc. In roff.
void print_manual(const CLI::App& app);

// completion.cc. A line for each thing that the last of these words could become.
void print_completions(const CLI::App& app, const std::vector<std::string>& words);
// What to say if the words name a command that there is not; else empty.
std::string misspelt_command(const CLI::App& app, const std::vector<std::string>& words);

}  // namespace varve::cli
