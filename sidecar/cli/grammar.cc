#include "sidecar/cli/grammar.h"
#include "sidecar/api/json/messages.h"
#include "sidecar/cli/help.h"
#include "sidecar/compute/servers.h"

namespace varve::cli {
namespace {

void add_sidecar_commands(CLI::App& app, Arguments& arguments) {
  CLI::App* foreground = app.add_subcommand("serve", "Run the sidecar in the foreground");
  foreground->callback([&] { serve(arguments.overrides); });
  CLI::App* background = app.add_subcommand("up", "Start the sidecar in the background");
  background->callback([&] { up(arguments.overrides); });
  app.add_subcommand("down", "Stop the sidecar")->callback(down);
  app.add_subcommand("reload", "Check varve.toml, and have the sidecar read it again")
      ->callback(reload);
  CLI::App* check =
      app.add_subcommand("doctor", "Check this host, and say how to mend what is wrong");
  check->add_flag("--json", arguments.json, "Print JSON");
  check->callback(
      [&] { arguments.exit_status = doctor(arguments.overrides, arguments.json) ? 0 : 1; });
  for (CLI::App* command : {foreground, background, check}) {
    add_pairs(command, "-o,--option", arguments.overrides, "Override a key of varve.toml");
  }

  CLI::App* command = app.add_subcommand("status", "Show the sidecar's health and its branches");
  add_ref(command, arguments);
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] {
    status(arguments.ref.empty() ? std::nullopt : std::optional(arguments.branch()),
           arguments.json);
  });
}

void add_top(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("top", "Show what each tenant is doing, live");
  add_duration(command, "--interval", arguments, "By default 1s");
  command->add_option("-n,--count", arguments.count,
                      "Stop after this many; by default one, unless on a terminal");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] {
    top(parse_duration(arguments.duration.empty() ? "1s" : arguments.duration), arguments.count,
        arguments.json);
  });
}

void add_console(CLI::App& app) {
  app.add_subcommand("console", "Print a link that signs you in to the web console, once")
      ->callback([] {
        fmt::print("{}\n",
                   connect().call(&Client::Stub::OpenConsole, v1::OpenConsoleRequest()).url());
      });
}

void add_token_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& token = *app.add_subcommand("token", "Manage the tokens of other users and hosts")
                         ->require_subcommand(1);
  CLI::App* command = token.add_subcommand("create", "Make a token, and print it");
  CLI::App* scope = command->add_option_group("Scope")->require_option(1);
  scope
      ->add_option("SCOPE", arguments.ref,
                   "TENANT, or TENANT/BRANCH for a branch and its descendants")
      ->check(checked_by([](const std::string& text) { BranchRef::parse(text); }));
  scope->add_flag("--admin", arguments.force, "For everything, as the sidecar's own user");
  command->add_option("--note", arguments.note, "What it is for");
  command->callback([&] { create_token(arguments.ref, arguments.note); });

  command = token.add_subcommand("list", "Show the tokens");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&] { list_tokens(arguments.json); });

  command = token.add_subcommand("revoke", "End a token, and the calls that use it");
  command->add_option("ID", arguments.note, "Its id, or the token itself")->required();
  command->callback([&] { revoke_token(arguments.note); });
}

void add_init(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("init", "Make a tenant: a new, empty cluster");
  command->footer("Arguments after -- go to initdb.");
  host::InitOptions& options = arguments.init;
  add_tenant(command, arguments)->required();

  command
      ->add_option("--pg-config", options.pg_config,
                   "Of the Postgres to use; by default one that has the extension")
      ->type_name("FILE")
      ->envname("PG_CONFIG");
  command->add_option("--from", options.from, "Copy this stopped cluster rather than run initdb")
      ->type_name("DIR");
  command->callback([&] {
    options.tenant = arguments.tenant;
    options.initdb_arguments = arguments.passed_on;
    host::init(connect(), options);
  });
}

void add_moving_commands(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(
      "follow", "Keep the history of a running server that has no extension installed");
  command->footer(
      "For a tenant that follows that cluster already, this changes its address or password.");
  add_tenant(command, arguments)->required();
  command
      ->add_option("CONNINFO", arguments.conninfo,
                   "A connection string or URL, for a role with REPLICATION")
      ->required();
  command
      ->add_option("--pg-config", arguments.file,
                   "Of this host's Postgres of the same major; by default it is looked for")
      ->type_name("FILE");
  command->callback(
      [&] { host::follow(connect(), arguments.tenant, arguments.conninfo, arguments.file); });

  command = app.add_subcommand("export", "Write a plain data directory that needs no varve");
  add_moment(command, "REF", arguments.moment, "A branch, now or at a point")->required();
  command->add_option("DIR", arguments.file, "Missing or empty")->required();
  command
      ->add_option("--tablespaces", arguments.tablespaces,
                   "Put them in this missing or empty directory, as pg_upgrade needs")
      ->type_name("DIR");
  command->callback([&] {
    host::export_cluster(connect(), read_moment(arguments.moment), arguments.file,
                         arguments.tablespaces);
  });
}

void add_upgrade(CLI::App& app, Arguments& arguments) {
  CLI::App* command =
      app.add_subcommand("upgrade", "Copy a branch to a new tenant on a later major version");
  command->footer("Stop its server first. It cannot be written afterwards, and keeps its history.");
  add_ref(command, arguments)->required();
  CLI::App* what = command->add_option_group("What")->require_option(1);
  add_tenant(what, arguments)->description("The new tenant's name");
  what->add_flag("--undo", arguments.off, "Let the old branch be written again");
  command
      ->add_option("--pg-config", arguments.init.pg_config,
                   "Of the new version; by default one that has the extension")
      ->type_name("FILE");
  command->callback([&] {
    if (arguments.off) return host::undo_upgrade(connect(), arguments.branch());
    arguments.init.tenant = arguments.tenant;
    host::upgrade(connect(), arguments.branch(), arguments.init);
  });
}

void add_start(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("start", "Start a server on a branch, and print its URL");
  compute::StartOptions& options = arguments.start;
  add_ref(command, arguments)->required();
  command->add_option("--pgdata", options.pgdata, "Its directory, which may be missing or empty")
      ->type_name("DIR");
  command->add_option("--port", options.port, "Its port; by default a free one")
      ->check(CLI::Range(1, 65535));
  add_pairs(command, "-c", options.settings, "A Postgres setting");
  CLI::Option* take_over = command->add_flag(
      "--take-over", options.take_over,
      "Supersede the branch's running primary, or its attached or followed server");
  CLI::Option* listen =
      command->add_option("--listen", options.listen, "Accept TCP connections on this address");
  CLI::Option* role = command->add_option(
      "--role", options.role, "The one role that may log in over TCP; it gets a fresh password");
  command->add_flag("--replica", options.replica, "A read-only server that follows the branch")
      ->excludes(take_over)
      ->excludes(listen);
  listen->needs(role);
  role->needs(listen);
  const CLI::Option* idle =
      add_duration(command, "--idle-timeout", arguments, "Stop it after this long with no client");
  command->add_option("--database", options.database, "The one that the URL names");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->callback([&, idle] {
    if (*idle) {
      const auto timeout =
          std::chrono::ceil<std::chrono::seconds>(parse_duration(arguments.duration));
      options.settings.push_back(fmt::format("varve.idle_timeout={}s", timeout.count()));
    }
    const BranchRef ref = arguments.branch();
    const std::string url = compute::start_server(connect(), ref, options);
    fmt::print("{}\n", arguments.json
                           ? dump({{"tenant", ref.tenant}, {"branch", ref.branch}, {"url", url}})
                           : url);
  });
}

void add_url(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("url", "Print the URL of a branch, or of a past moment");
  command->footer("It is the router's, unless a server was started by hand and no role is named.");
  host::UrlOptions& options = arguments.url;
  add_moment(command, "REF", arguments.moment, "A branch, now or at a point")->required();
  CLI::Option* role = command->add_option("--role", options.role,
                                          "It is made if need be; by default the superuser");
  command->add_option("--database", options.database, "By default postgres");
  CLI::Option* renews =
      command->add_flag("--new-password", options.renews_password, "End the role's earlier URLs");
  command->add_flag("--replica", options.of_replica, "Of its replica")
      ->excludes(role)
      ->excludes(renews);
  command->callback([&] {
    fmt::print("{}\n", host::find_url(connect(), read_moment(arguments.moment), options));
  });
}

void add_compute_commands(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("stop", "Stop a branch's server");
  add_ref(command, arguments)->required();
  command->add_option("--pgdata", arguments.start.pgdata, "Its directory")->type_name("DIR");
  command->add_flag("--immediate", arguments.immediate, "Stop as a crash would");
  command->add_flag("--replica", arguments.start.replica, "Its replica");
  command->callback([&] {
    const BranchRef ref = arguments.branch();
    const auto outcome = compute::stop_branch(ref, arguments.start.pgdata, arguments.start.replica,
                                              arguments.immediate);
    if (outcome == compute::Stop::kNoDirectory) connect().describe(ref);  // It may be misspelt.
    if (outcome != compute::Stop::kStopped)
      fmt::print(stderr, "No server is running for {}.\n", ref.text());
  });

  command = app.add_subcommand("psql", "Connect to a branch, starting a server if need be");
  command->footer(
      "With a point, the server is read-only and goes away afterwards. Arguments after -- go to "
      "psql.");
  add_moment(command, "REF", arguments.moment, "A branch, now or at a point")->required();
  command->callback(
      [&] { arguments.exit_status = psql(read_moment(arguments.moment), arguments.passed_on); });
}

}  // namespace

void define_commands(CLI::App& app, Arguments& arguments) {
  app.name("varve");
  app.description("Storage with a history for unmodified PostgreSQL.");
  app.set_version_flag("--version", "varve " VARVE_VERSION);
  app.require_subcommand(0, 1);
  add_sidecar_commands(app, arguments);
  add_init(app, arguments);
  add_moving_commands(app, arguments);
  add_upgrade(app, arguments);
  add_start(app, arguments);
  add_url(app, arguments);
  add_compute_commands(app, arguments);
  add_past_commands(app, arguments);
  add_history_commands(app, arguments);
  add_top(app, arguments);
  add_console(app);
  add_token_commands(app, arguments);
  add_group_commands(app, arguments);
  app.footer(
      "A REF is TENANT/BRANCH, or TENANT for its main branch. REF@POINT is a moment in it.\n"
      "\"varve COMMAND --help\" says more about each command.");
  add_examples(app);
}

}  // namespace varve::cli
