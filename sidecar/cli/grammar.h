// The commands and their arguments.
#pragma once

#include <CLI/CLI.hpp>

#include "common/error.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/client/time_zones.h"
#include "sidecar/compute/start.h"

namespace varve::cli {

inline constexpr const char* kPointHelp =
    "An LSN, a time, \"10 minutes ago\", a restore point's name, or xid:N";

// The values of all commands' arguments. Only one command runs.
struct Arguments {
  std::vector<std::string> passed_on;  // What follows "--".
  std::vector<std::string> overrides;
  std::string ref;
  std::string tenant;
  std::string moment;
  std::string point;
  std::string duration;
  std::string other_moment;
  std::string end_point;
  std::string file;
  std::string conninfo;
  std::string tablespaces;
  std::string note;
  std::string member;
  uint64_t count = 0;
  host::InitOptions init;
  compute::StartOptions start;
  host::BranchOptions making;
  host::UrlOptions url;
  v1::ListCommitsRequest log;
  std::vector<std::string> kinds;
  compare::DiffOptions diff;
  compare::UndoOptions undo;
  bool immediate = false;
  bool json = false;
  bool force = false;
  bool off = false;
  bool confirmed = false;
  bool may_be_missing = false;
  bool as_sql = false;
  bool applies = false;
  bool has_exit_code = false;
  int exit_status = 0;
  int failure_status = 1;

  BranchRef branch() const { return BranchRef::parse(ref); }
};

inline Client connect() { return Client(on_terminal()); }

inline CLI::Validator checked_by(void (*check)(const std::string&)) {
  return {[check](const std::string& text) -> std::string {
            try {
              check(text);
              return "";
            } catch (const Error& error) {
              return fmt::format("{}. {}", error.what(), error.hint());
            }
          },
          ""};
}

inline CLI::Option* add_ref(CLI::App* command, Arguments& arguments) {
  return command->add_option("REF", arguments.ref, "TENANT/BRANCH, or TENANT for its main branch")
      ->check(checked_by([](const std::string& text) { BranchRef::parse(text); }));
}

inline CLI::Option* add_moment(CLI::App* command, const char* name, std::string& moment,
                               const char* help) {
  return command->add_option(name, moment, help)
      ->type_name("REF[@POINT]")
      ->check(checked_by(
          [](const std::string& text) { BranchRef::parse(text.substr(0, text.find('@'))); }));
}

inline CLI::Option* add_duration(CLI::App* command, const char* name, Arguments& arguments,
                                 const char* help) {
  return command->add_option(name, arguments.duration, help)
      ->type_name("DURATION")
      ->check(checked_by([](const std::string& text) { parse_duration(text); }));
}

inline CLI::Option* add_pairs(CLI::App* command, const char* name, std::vector<std::string>& pairs,
                              const char* help) {
  const auto check = [](const std::string& text) {
    if (text.find('=') == std::string::npos) {
      throw Error(Code::kInvalid, "\"{}\" is not NAME=VALUE", text);
    }
  };
  return command->add_option(name, pairs, help)
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->check(checked_by(check));
}

inline CLI::Option* add_tenant(CLI::App* command, Arguments& arguments) {
  return command->add_option("TENANT", arguments.tenant, "The tenant's name")
      ->check(checked_by([](const std::string& text) { check_name("tenant", text); }));
}

inline Point read_point(std::string_view text) {
  const ParsedPoint parsed = parse_point(text, find_system_zone);
  if (!parsed.assumption.empty()) fmt::print(stderr, "{}\n", parsed.assumption);
  return parsed.point;
}

inline Moment read_moment(std::string_view text) {
  const size_t at = text.find('@');
  Moment moment{BranchRef::parse(text.substr(0, at))};
  if (at != std::string_view::npos) moment.point = read_point(text.substr(at + 1));
  return moment;
}

// In history_grammar.cc.
void add_history_commands(CLI::App& app, Arguments& arguments);
// In group.cc.
void add_group_commands(CLI::App& app, Arguments& arguments);
// In past_grammar.cc.
void add_past_commands(CLI::App& app, Arguments& arguments);
void define_commands(CLI::App& app, Arguments& arguments);

}  // namespace varve::cli
