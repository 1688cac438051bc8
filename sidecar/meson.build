stored_messages = []
subdir('store')
subdir('tenant')
stored_headers = []
foreach each : stored_messages
  stored_headers += each[0]
endforeach

engine_deps = [
  common, protobuf, declare_dependency(sources: stored_headers),
  dependency('absl_btree'), dependency('absl_flat_hash_map'), dependency('absl_strings'),
  dependency('libisal'), dependency('liburing'), dependency('spdlog'), dependency('threads'),
  dependency('tomlplusplus'),
]

# Everything that does not speak gRPC.
engine = declare_dependency(dependencies: engine_deps, link_with: static_library('engine',
  stored_messages,
  'ingest/ingester.cc', 'ingest/relations.cc', 'ingest/router.cc', 'ingest/schema.cc',
  'io/container.cc', 'io/local_disk.cc', 'io/logging.cc', 'io/process.cc', 'io/read_batch.cc',
  'io/ring.cc',
  'redo/pool.cc', 'redo/worker.cc',
  'service/config.cc',
  'store/layer.cc', 'store/layer_index.cc', 'store/layer_map.cc', 'store/lookup.cc',
  'store/open_layer.cc', 'store/store.cc',
  'tenant/branch.cc', 'tenant/importer.cc', 'tenant/page_reader.cc', 'tenant/primary.cc',
  'tenant/registry.cc', 'tenant/skeletons.cc', 'tenant/tenant.cc',
  'wal/assembler.cc', 'wal/contents.cc', 'wal/control_file.cc', 'wal/framing.cc', 'wal/log.cc',
  'wal/log_file.cc', 'wal/record.cc',
  dependencies: engine_deps))

executable('varve',
  'cli/client.cc', 'cli/compute_directory.cc', 'cli/daemon.cc', 'cli/import.cc', 'cli/init.cc',
  'cli/main.cc', 'cli/provision.cc', 'cli/start.cc', 'cli/status.cc', 'cli/table.cc',
  'cli/waiting.cc',
  'service/call.cc', 'service/control_calls.cc', 'service/data_calls.cc', 'service/server.cc',
  dependencies: [engine, rpc, cpp.find_library('grpc++_reflection'), dependency('CLI11'),
                 dependency('nlohmann_json')],
  install: true)

alias_target('unit_tests', executable('sidecar_tests',
  '../common/common_test.cc', 'ingest/relations_test.cc', 'io/fake_disk.cc', 'io/io_test.cc',
  'service/config_test.cc', 'store/layer_map_test.cc', 'store/store_test.cc',
  'wal/assembler_test.cc', 'wal/log_test.cc',
  dependencies: [engine, testing, dependency('libseccomp'), cpp.find_library('rapidcheck')],
  override_options: ['optimization=1'], build_by_default: false))
