// The arguments of the commands for branches, tenants and their stores.
#include <unistd.h>

#include "sidecar/cli/grammar.h"

namespace varve::cli {
namespace {

// Returns --database.
CLI::Option* add_masking(CLI::App* command, Arguments& arguments, const char* database_help) {
  command
      ->add_option("--run", arguments.making.masking.file,
                   "A masking script for psql. The branch's history begins after it")
      ->type_name("FILE")
      ->check(checked_by([](const std::string& text) {
        if (text.empty()) throw Error(Code::kInvalid, "it is empty, and so would mask nothing");
      }));
  return command->add_option("--database", arguments.making.masking.database, database_help);
}

void add_branch_rewinding(CLI::App& branch, Arguments& arguments) {
  CLI::App* command = branch.add_subcommand(
      "reset", "Discard a branch's own history, and give it its parent's head");
  add_ref(command, arguments)->required();
  add_masking(command, arguments,
              "Where the script runs; by default where it last did, or postgres")
      ->needs("--run");
  command->add_flag("--accept-new", arguments.making.masking.accepts_new,
                    "The masking script suits the tables and columns that are newer than it");
  command->callback(
      [&] { host::reset_branch(connect(), arguments.branch(), arguments.making.masking); });

  command = branch.add_subcommand("restore",
                                  "Rewind a branch in place, and keep its old head as a branch");
  add_ref(command, arguments)->required();
  command->add_option("--to", arguments.point, kPointHelp)->type_name("POINT")->required();
  command->add_flag("--yes", arguments.confirmed, "Do not ask");
  command->callback([&] {
    host::restore_branch(connect(), arguments.branch(), read_point(arguments.point), [&] {
      if (!arguments.confirmed) confirm();
    });
  });
}

void add_branch_creation(CLI::App& branch, Arguments& arguments) {
  CLI::App* command =
      branch.add_subcommand("create", "Make a writable copy of a branch, as of any moment");
  add_ref(command, arguments)->required();
  add_moment(command, "--from", arguments.moment,
             "By default the tenant's main branch, as it is now");
  const CLI::Option* expires =
      add_duration(command, "--expires", arguments, "Delete it after this long, such as 2h");
  add_masking(command, arguments,
              "Where the script runs, and what the URL names; by default postgres");
  command->add_flag("--if-not-exists", arguments.making.may_exist,
                    "If it is there, just renew its expiry");
  CLI::Option* json = command->add_flag("--json", arguments.json, "Print it, with its URL");
  command->add_option("--role", arguments.url.role, "For the URL, as in \"varve url\"")
      ->needs(json);
  command->callback([&, expires] {
    const BranchRef ref = arguments.branch();
    const compute::MaskingOptions& masking = arguments.making.masking;
    if (!masking.database.empty() && masking.file.empty() && !arguments.json)
      throw CLI::RequiresError("--database", "--run or --json");
    if (*expires) arguments.making.lifetime = parse_duration(arguments.duration);
    arguments.url.database = masking.database;
    create_branch(ref, read_moment(arguments.moment.empty() ? ref.tenant : arguments.moment),
                  arguments.making, arguments.url, arguments.json);
  });

  command = branch.add_subcommand("expire", "Say when a branch is to be deleted");
  add_ref(command, arguments)->required();
  CLI::App* when = command->add_option_group("When")->require_option(1);
  add_duration(when, "--in", arguments, "This long from now, such as 2h");
  when->add_flag("--never", arguments.off, "Keep it");
  command->callback([&] {
    set_expiry(arguments.branch(),
               arguments.off ? std::nullopt : std::optional(parse_duration(arguments.duration)));
  });
}

void add_branch_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& branch =
      *app.add_subcommand("branch", "Make and manage branches")->require_subcommand(1);
  add_branch_creation(branch, arguments);

  CLI::App* command = branch.add_subcommand("list", "Show the branches as a tree");
  add_tenant(command, arguments);
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] { list_branches(arguments.tenant, arguments.json); });

  command = branch.add_subcommand("delete", "Delete a branch, and its directories on this host");
  add_ref(command, arguments)->required();
  command->add_flag("--force", arguments.force, "Stop its server rather than refuse");
  command->add_flag("--if-exists", arguments.may_be_missing, "It is no error if it is gone");
  command->callback([&] {
    host::delete_branch(connect(), arguments.branch(), arguments.force, arguments.may_be_missing);
  });

  command = branch.add_subcommand("protect", "Keep a branch from being deleted, reset or restored");
  add_ref(command, arguments)->required();
  command->add_flag("--off", arguments.off, "Lift the protection");
  command->callback([&] { protect_branch(arguments.branch(), !arguments.off); });
  add_branch_rewinding(branch, arguments);
}

void add_tenant_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& tenant = *app.add_subcommand("tenant", "Manage tenants")->require_subcommand(1);

  CLI::App* command = tenant.add_subcommand("list", "Show the tenants");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] { list_tenants(arguments.json); });

  command = tenant.add_subcommand("set", "Change a tenant's settings");
  add_tenant(command, arguments)->required();
  add_pairs(command, "SETTING", arguments.overrides,
            "retention=7d, weight=3, max_iops=5000, max_bandwidth=100MB, quota=50GB or "
            "pg_config=FILE")
      ->allow_extra_args()
      ->required();
  command->add_flag("-y,--yes", arguments.confirmed, "Do not ask before discarding history");
  command->callback(
      [&] { set_tenant(arguments.tenant, arguments.overrides, arguments.confirmed); });

  command = tenant.add_subcommand("delete", "Delete a tenant with all its branches");
  add_tenant(command, arguments)->required();
  command->add_flag("--force", arguments.force, "Stop its servers rather than refuse");
  command->add_flag("--yes", arguments.confirmed, "Do not ask on a terminal");
  command->callback([&] {
    host::delete_tenant(connect(), arguments.tenant, arguments.force, [&] {
      if (arguments.confirmed || ::isatty(STDIN_FILENO) == 0) return;
      fmt::print(stderr, "This deletes every branch of {}, with all their history.\n",
                 arguments.tenant);
      confirm();
    });
  });

  command =
      tenant.add_subcommand("unload", "Leave a tenant in the bucket, for any sidecar to load");
  add_tenant(command, arguments)->required();
  command->callback([&] { host::unload_tenant(connect(), arguments.tenant); });

  command = tenant.add_subcommand("load", "Take a tenant from the bucket, and serve it");
  add_tenant(command, arguments)->required();
  command->add_flag("--take-over", arguments.force, "Even though its sidecar has not unloaded it");
  command->add_flag("--unencrypted", arguments.off,
                    "Even though it was uploaded with no key; it is then encrypted");
  command
      ->add_option("--pg-config", arguments.file,
                   "Of this host's Postgres, if it lies elsewhere than the last host's")
      ->type_name("FILE");
  command->callback(
      [&] { load_tenant(arguments.tenant, arguments.force, arguments.off, arguments.file); });
}

void add_store_commands(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("layers", "Show a branch's own layers");
  add_ref(command, arguments)->required();
  command->add_option("--svg", arguments.file, "Draw them, by page and LSN")->type_name("FILE");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] { show_layers(arguments.branch(), arguments.file, arguments.json); });

  command = app.add_subcommand("compact", "Flush and compact a branch now");
  add_ref(command, arguments)->required();
  command->callback([&] { compact(arguments.branch()); });

  command = app.add_subcommand("gc", "Free all that a tenant's branches and retention do not need");
  add_tenant(command, arguments)->required();
  command->callback([&] { host::collect_garbage(connect(), arguments.tenant); });

  command =
      app.add_subcommand("verify", "Check all that a tenant or every one stores, and mend it");
  add_tenant(command, arguments);
  command->add_flag("--dry-run", arguments.off, "Mend nothing");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] {
    arguments.exit_status = verify(arguments.tenant, arguments.off, arguments.json) ? 0 : 1;
  });

  command =
      app.add_subcommand("sync", "Wait until the bucket has all of a tenant, or of every one");
  add_tenant(command, arguments);
  command->callback([&] { host::sync(connect(), arguments.tenant); });
}

}  // namespace

void add_history_commands(CLI::App& app, Arguments& arguments) {
  add_branch_commands(app, arguments);
  add_tenant_commands(app, arguments);
  add_store_commands(app, arguments);
}

}  // namespace varve::cli
