// An index scan reads the heap one page after another, though its B-tree leaf names them all. So
// once it has missed, the pages of its next rows are fetched ahead.
#pragma once

namespace varve::smgr {

void install_index_readahead();

}  // namespace varve::smgr
