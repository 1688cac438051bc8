// The arguments of the commands that find a mistake and mend it.
#include <absl/strings/ascii.h>

#include <iostream>

#include "sidecar/cli/grammar.h"

namespace varve::cli {
namespace {

void add_log(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("log", "List commits, with what each changed");
  v1::ListCommitsRequest& request = arguments.log;
  add_ref(command, arguments)->required();
  const CLI::Option* since =
      command->add_option("--since", arguments.point, kPointHelp)->type_name("POINT");
  const CLI::Option* until =
      command->add_option("--until", arguments.end_point, "The same")->type_name("POINT");
  command->add_option("--database", *request.mutable_database(), "Only those in this database");
  command->add_option("--table", *request.mutable_table(), "Only those that changed this table");
  command
      ->add_option("--kind", arguments.kinds, "Only these: ddl, insert, update, delete or truncate")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--min-rows", arguments.count,
                      "Only those that changed at least so many rows");
  command->add_flag("--all", arguments.force,
                    "Also those that changed nothing of yours, such as autovacuum's");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&, since, until] {
    proto::set_branch(*request.mutable_branch(), arguments.branch());
    if (*since) proto::set_point(*request.mutable_since(), read_point(arguments.point));
    if (*until) proto::set_point(*request.mutable_until(), read_point(arguments.end_point));
    for (const std::string& kind : arguments.kinds) request.add_kinds(absl::AsciiStrToLower(kind));
    request.set_min_rows(arguments.count);
    request.set_skip_empty(!arguments.force);
    show_log(request, arguments.json);
  });
}

void add_diff(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("diff", "Show how two branches or moments differ");
  compare::DiffOptions& options = arguments.diff;
  add_moment(command, "A", arguments.moment, "A branch, now or at a point")->required();
  add_moment(command, "B", arguments.other_moment, "Another")->required();
  command->add_option("--database", options.database, "Only this database");
  command->add_option("--table", options.table, "Only this table, and list its rows");
  command->add_option_function<uint64_t>(
      "--rows", [&](uint64_t most) { options.most_rows = most; },
      "List up to so many rows of each table");
  command->add_flag("--schema", options.schema_only, "Only definitions");
  CLI::Option* sql =
      command->add_flag("--sql", arguments.as_sql, "Print a script that turns A into B");
  command->add_flag("--json", arguments.json, "Print JSON")->excludes(sql);
  command->add_flag("--exit-code", arguments.has_exit_code,
                    "Exit with 1 if they differ, and with 2 at a failure");
  command->callback([&] {
    if (arguments.has_exit_code) arguments.failure_status = 2;
    const Moment from = read_moment(arguments.moment);
    const Moment to = read_moment(arguments.other_moment);
    const bool differs = arguments.as_sql
                             ? compare::write_diff_script(connect(), from, to, options, std::cout)
                             : show_diff(from, to, options, arguments.json);
    arguments.exit_status = differs && arguments.has_exit_code ? 1 : 0;
  });
}

void add_undo(CLI::App& app, Arguments& arguments) {
  using compare::OnConflict;
  CLI::App* command =
      app.add_subcommand("undo", "Take back what transactions did, and keep what came after");
  command->footer("Without --apply, it prints a script for psql.");
  compare::UndoOptions& options = arguments.undo;
  add_ref(command, arguments)->required();
  command->add_option("--xid", options.xids, "A transaction, from \"varve log\". It may repeat")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->required();
  command->add_option("--table", options.table, "Only what they did to this table");
  command
      ->add_option("--on-conflict", arguments.note,
                   "For rows that have been written since; by default stop")
      ->check(CLI::IsMember({"stop", "skip", "overwrite"}));
  CLI::Option* apply = command->add_flag("--apply", arguments.applies, "Do it");
  command
      ->add_option("--server", arguments.conninfo,
                   "How to reach the database, on a followed or attached server")
      ->type_name("CONNINFO")
      ->needs(apply);
  command->callback([&] {
    if (arguments.note == "skip") options.on_conflict = OnConflict::kSkip;
    if (arguments.note == "overwrite") options.on_conflict = OnConflict::kOverwrite;
    if (arguments.applies) return apply_undo(arguments.branch(), options, arguments.conninfo);
    compare::write_undo_script(connect(), arguments.branch(), options, std::cout);
  });
}

}  // namespace

void add_past_commands(CLI::App& app, Arguments& arguments) {
  add_log(app, arguments);
  add_diff(app, arguments);
  add_undo(app, arguments);
}

}  // namespace varve::cli
