#include "sidecar/import/settings_watcher.h"

#include "common/settings.h"
#include "sidecar/import/wal_stream.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::importing {
namespace {

constexpr std::chrono::seconds kSettingsInterval{10};
constexpr std::chrono::seconds kLongestRefresh{2};

}  // namespace

std::string portable_settings_of(Source& source) {
  std::string settings;
  for (const Source::Row& row : source.query("SHOW ALL")) {
    if (is_portable_setting(row.at(0))) settings += setting_line(row[0], row.at(1));
  }
  return without_credentials(settings);
}

SettingsWatcher::SettingsWatcher(tenant::Tenant& tenant, Access& access,
                                 std::function<bool()> is_reachable)
    : tenant_(tenant),
      access_(access),
      is_reachable_(std::move(is_reachable)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void SettingsWatcher::refresh() {
  if (!is_reachable_()) return;
  std::unique_lock lock(mutex_);
  const uint64_t wanted = ++wanted_;
  changed_.notify_all();
  changed_.wait_for(lock, kLongestRefresh, [&] { return done_ >= wanted; });
}

void SettingsWatcher::ask(const Cancelled& cancelled) {
  Source source(access_.server(), Source::Protocol::kReplication, cancelled,
                Source::Timeouts::kTheSources);
  if (identify(source).system_identifier != tenant_.cluster().system_identifier) return;
  const std::string settings = portable_settings_of(source);
  if (settings == tenant_.catalog().record().source_settings()) return;
  tenant_.configure([&](tenant::Catalog& catalog) { catalog.set_source_settings(settings); });
}

void SettingsWatcher::run(const std::stop_token& stop) {
  io::name_thread("varve settings");
  std::string said;
  for (std::unique_lock lock(mutex_); !stop.stop_requested();) {
    changed_.wait_for(lock, stop, kSettingsInterval, [this] { return wanted_ > done_; });
    const uint64_t wanted = wanted_;
    lock.unlock();
    try {
      if (!stop.stop_requested() && is_reachable_()) ask([&] { return stop.stop_requested(); });
      said.clear();
    } catch (const std::exception& error) {
      if (!stop.stop_requested() && std::exchange(said, error.what()) != error.what())
        log::warn("could not read the settings of {}: {}", tenant_.name(), said);
    }
    lock.lock();
    done_ = wanted;
    changed_.notify_all();
  }
}

}  // namespace varve::importing
