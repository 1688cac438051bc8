#include "sidecar/branch/page_reader.h"

namespace varve::branch {

PageBatch PageReader::read(std::span<const PageKey> keys, Lsn lsn, PastEnd past_end,
                           std::span<char* const> pages, const ReadTimer& timer) const {
  PageBatch batch = plan(keys, lsn, past_end, timer);
  complete(batch, pages);
  return batch;
}

void PageReader::complete(PageBatch& batch, std::span<char* const> pages) const {
  const auto waited = io::Turn::waited_on_this_thread();
  batch.lookup().finish_plans();
  batch.reads().run(store_.disk());
  redo_.run(batch.begin_pages(pages, io::Turn::waited_on_this_thread() - waited));
  batch.finish();
}

std::vector<ForkSize> PageReader::sizes(Lsn lsn) const {
  return ingest::read_sizes(store_.lookup(), relations_, lsn);
}

uint32_t PageReader::size(const ForkId& file, Lsn lsn) const {
  return ingest::size_in(store_.lookup().read_one(ingest::size_stretch(file, lsn)));
}

}  // namespace varve::branch
