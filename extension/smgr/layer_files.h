#pragma once

namespace varve::smgr {

// This process's descriptor of a layer file, or -1. It is valid until the next call of either. An
// idle process may keep it for ever, so the sidecar empties a layer that it removes.
int open_layer_file(const char* path, bool is_direct);
void close_layer_file(const char* path);

}  // namespace varve::smgr
