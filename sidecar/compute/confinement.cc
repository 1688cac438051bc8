#include "sidecar/compute/confinement.h"

#include <absl/strings/str_split.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>
#include <map>
#include <set>

#include "common/home.h"

namespace varve::compute {
namespace {

// Not all of /etc, which has files for the user postgres alone.
constexpr auto kSystemPaths = std::to_array<const char*>(
    {"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/gai.conf", "/etc/group",
     "/etc/hosts", "/etc/ld.so.cache", "/etc/locale.alias", "/etc/localtime", "/etc/nsswitch.conf",
     "/etc/passwd", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/ssl/openssl.cnf",
     "/var/cache/postgresql/dicts", "/var/lib/sss/pipes/nss"});

// There is no namespace for pids, so that pg_ctl, postmaster.pid and cancel requests work from
// outside. A user namespace alone already shuts /proc/PID/root and ptrace.
Words bubblewrap(const Sandbox& sandbox) {
  Words words{"bwrap", "--unshare-user", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"};
  if (!sandbox.has_network) words.emplace_back("--unshare-net");
  for (const char* path : kSystemPaths) words.insert(words.end(), {"--ro-bind-try", path, path});
  // The store may lie under one of those.
  const fs::path home = fs::weakly_canonical(home_directory());
  const auto is_in_home = [&](const fs::path& path) {
    return fs::weakly_canonical(path).native().starts_with((home / "").native());
  };
  for (const bool inside : {false, true}) {
    if (inside) words.insert(words.end(), {"--tmpfs", home});
    for (const fs::path& path : sandbox.readable) {
      if (is_in_home(path) == inside) words.insert(words.end(), {"--ro-bind-try", path, path});
    }
  }
  for (const fs::path& path : sandbox.writable) words.insert(words.end(), {"--bind", path, path});
  // What is written anywhere else must fail, rather than vanish with the server.
  words.insert(words.end(), {"--remount-ro", home, "--remount-ro", "/", "--chdir", "/", "--"});
  return words;
}

// Since Linux 6.12, this keeps the thread and its descendants from signalling other processes.
void scope_signals() {
  constexpr uint64_t kScopeSignal = 2;
  const std::array<uint64_t, 3> attributes{0, 0, kScopeSignal};  // landlock_ruleset_attr
  const UniqueFd rules(static_cast<int>(
      ::syscall(SYS_landlock_create_ruleset, attributes.data(), sizeof attributes, 0)));
  ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (rules) ::syscall(SYS_landlock_restrict_self, rules.get(), 0);
}

std::string try_confinement() {
  try {
    const io::MemoryFile said;
    if (io::wait_for_exit(spawn_confined({"true"}, {}, {-1, said.fd(), said.fd()})) == 0) return "";
    return said.text().empty() ? "bwrap failed" : said.text();
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

const std::string& confinement_problem() {
  static const std::string problem = try_confinement();
  return problem;
}

std::vector<fs::path> installation_folders(const fs::path& bindir) {
  static std::mutex mutex;
  static std::map<fs::path, std::set<fs::path>> known;
  const std::lock_guard lock(mutex);
  if (!known.contains(bindir)) {
    const Words folders = absl::StrSplit(
        io::run_checked({bindir / "pg_config", "--pkglibdir", "--sharedir", "--libdir"}), '\n');
    std::set<fs::path> all(folders.begin(), folders.end());
    all.insert(bindir);
    // An installation may be a tree of links.
    for (const fs::path& file : {bindir / "postgres", fs::path(folders.at(0)) / "plpgsql.so",
                                 fs::path(folders.at(1)) / "postgres.bki"})
      all.insert(fs::weakly_canonical(file).parent_path());
    // Those are there already, and a link cannot be mounted over.
    std::erase_if(all, [](const fs::path& path) { return path.native().starts_with("/usr/"); });
    known[bindir] = all;
  }
  return {known[bindir].begin(), known[bindir].end()};
}

pid_t spawn_confined(const Words& command, const Sandbox& sandbox,
                     const io::SpawnOptions& options) {
  Words words = bubblewrap(sandbox);
  words.insert(words.end(), command.begin(), command.end());
  // On a thread that then ends, and takes its restriction with it.
  return std::async(std::launch::async,
                    [&] {
                      scope_signals();
                      return io::spawn(words, options);
                    })
      .get();
}

}  // namespace varve::compute
