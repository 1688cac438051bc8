#include "sidecar/tenant/page_reader.h"

#include <algorithm>

#include "common/data_directory.h"
#include "sidecar/ingest/schema.h"
#include "sidecar/io/logging.h"

namespace varve::tenant {
namespace {

using ingest::ValueKind;

// Puts the newest image into `page`, and returns the redo that remains. A block that no record
// mentions is zeros: hash indexes have gaps, and files grow ahead of their use.
redo::Job begin_page(const PageKey& key, std::span<const store::Version> versions, char* page) {
  redo::Job job{key, page};
  if (versions.empty()) {
    std::fill_n(page, kPageSize, 0);
  } else if (ingest::kind_of(versions[0].value) == ValueKind::kImage) {
    ingest::restore_image(versions[0].value, page);
    job.has_base = true;
    versions = versions.subspan(1);
  }
  job.records.reserve(versions.size());
  for (const store::Version& version : versions) {
    job.records.push_back({version.lsn,
                           ingest::kind_of(version.value) == ValueKind::kRecordWithLoggedHints,
                           ingest::record_in(version.value)});
  }
  return job;
}

void check_within(const PageKey& key, uint32_t blocks, Lsn lsn) {
  if (key.block < blocks) return;
  throw Error(Code::kOutOfRange, "{} is past the end: it has {} blocks at {}", describe(key),
              blocks, lsn);
}

}  // namespace

void PageReader::read(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
                      std::span<char* const> pages) const {
  // Plan.
  store::Lookup lookup = store_.lookup();
  for (const PageKey& key : keys) {
    if (!relations_.exists({key.file.relation, Fork::kMain}, lsn)) {
      throw Error(Code::kNotFound, "{} does not exist at {}", describe(key.file), lsn);
    }
    lookup.plan(relations_.history(key, lsn));
  }
  if (past_end == PastEnd::kError) {
    for (const PageKey& key : keys) {
      if (!relations_.exists(key.file, lsn)) check_within(key, 0, lsn);
      lookup.plan(ingest::size_stretch(key.file, lsn));
    }
  }

  lookup.read();

  // Redo.
  std::vector<redo::Job> jobs;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (past_end == PastEnd::kError) {
      check_within(keys[i], ingest::size_in(lookup.versions(keys.size() + i)), lsn);
    }
    redo::Job job = begin_page(keys[i], lookup.versions(i), pages[i]);
    if (!job.records.empty()) jobs.push_back(std::move(job));
  }
  redo_.run(jobs);
}

std::vector<ForkSize> PageReader::sizes(Lsn lsn) const {
  return ingest::read_sizes(store_.lookup(), relations_, lsn);
}

void PageReader::write_images(Lsn lsn, std::span<const store::Key> sorted_keys,
                              store::ImageWriter& images) const {
  for (const store::Key& key : sorted_keys) {
    std::optional<std::string> image;
    try {
      image = image_of(key, lsn);
    } catch (const Error& error) {
      // An image only saves time, so one bad page must not stop the flush.
      log::warn("could not shorten a page's chain: {}", error.what());
      if (error.code() != Code::kDamaged) return;
    }
    if (image) images.add(key, *image);
  }
}

std::optional<std::string> PageReader::image_of(const store::Key& key, Lsn lsn) const {
  if (key == ingest::kEventsKey) return std::nullopt;
  const auto page = ingest::page_of(key);
  if (!page) {
    store::Lookup lookup = store_.lookup();
    lookup.plan(store::Stretch{key, {Lsn{}, lsn}});
    lookup.read();
    return std::string(lookup.versions(0).at(0).value);
  }
  if (!relations_.exists(page->file, lsn)) return std::nullopt;
  std::string contents(kPageSize, '\0');
  char* const into = contents.data();
  read({&*page, 1}, lsn, PastEnd::kZeros, {&into, 1});
  std::string value;
  ingest::encode_page(contents, value);
  return value;
}

}  // namespace varve::tenant
