#include <array>
#include "sidecar/cli/help.h"

namespace varve::cli {
namespace {

// Each goes to the help of the commands whose names it begins with.
constexpr auto kExamples = std::to_array<std::string_view>({
    "varve up",
    "varve init app",
    "varve psql app",
    "varve branch create app/test --from 'app@10 minutes ago'",
    "varve serve",
    "varve serve -o remote.url=s3://backups/varve -o disk_limit=100GB",
    "varve up -o memory_limit=4GB",
    "varve down",
    "varve reload",
    "varve doctor",
    "varve doctor -o remote.url=s3://backups/varve",
    "varve status",
    "varve status app/test --json",
    "varve init app --pg-config /usr/lib/postgresql/17/bin/pg_config -- --data-checksums",
    "varve init app --from /srv/stopped-cluster",
    "varve follow prod 'host=db1 user=replicator'",
    "varve export 'app@2026-03-04 15:30+01' /srv/copy",
    "varve upgrade app app18 --pg-config /usr/lib/postgresql/18/bin/pg_config",
    "varve start app --port 5433 -c shared_buffers=1GB",
    "varve start app/test --idle-timeout 10min",
    "varve start app/test --listen 0.0.0.0 --role tester",
    "varve start app --replica",
    "varve stop app",
    "varve stop app/test --immediate",
    "varve url app",
    "varve url app/test --role tester --database shop",
    "varve url 'app@1 hour ago'",
    "varve psql 'app@1 hour ago' -- -c 'SELECT count(*) FROM orders'",
    "varve branch create app/ci --expires 2h --run mask.sql",
    "varve branch create app/pr-7 --expires 2h --if-not-exists --json",
    "varve branch expire app/pr-7 --in 1d",
    "varve branch list app",
    "varve branch delete app/test --force",
    "varve branch protect app",
    "varve branch reset app/test",
    "varve branch restore app --to xid:812",
    "varve log app --table orders --since '1 hour ago'",
    "varve log app --kind delete,truncate --min-rows 1000",
    "varve diff app app/test",
    "varve diff 'app@1 hour ago' app --table orders",
    "varve diff app app/test --schema --sql >migration.sql",
    "varve undo app --xid 812 --apply",
    "varve undo app --xid 812 --table orders >undo.sql",
    "varve tenant list",
    "varve tenant set app retention=30d quota=50GB",
    "varve tenant set app pg_config=/opt/postgresql/bin/pg_config",
    "varve tenant delete app",
    "varve tenant unload app",
    "varve tenant load app --take-over",
    "varve layers app --svg layers.svg",
    "varve compact app",
    "varve gc app",
    "varve verify",
    "varve verify app --dry-run --json",
    "varve sync app",
    "varve top --interval 5s",
    "varve console",
    "varve token create app/ci --note 'the CI runners'",
    "varve token list",
    "varve token revoke 3f9c2a71d04e",
    "varve group status",
    "varve group switchover app --to b",
    "varve group drain a",
    "varve group remove a",
});
// The first few are varve's own, too.
constexpr size_t kOpeningExamples = 4;

}  // namespace

void add_examples(CLI::App& command) {
  const std::string name = command_path(command);
  std::string footer = command.get_footer();
  footer += footer.empty() ? "Examples:" : "\n\nExamples:";
  for (size_t i = 0; i < (command.get_parent() == nullptr ? kOpeningExamples : kExamples.size());
       ++i) {
    if (kExamples[i] == name || kExamples[i].starts_with(name + ' '))
      (footer += "\n  ") += kExamples[i];
  }
  command.footer(footer);
  for (CLI::App* each : command.get_subcommands({})) add_examples(*each);
}

}  // namespace varve::cli
