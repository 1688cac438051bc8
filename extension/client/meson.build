# The lite runtime keeps descriptors and reflection out of every backend.
lite_contract = custom_target(
  input: contract,
  output: ['varve.pb.h', 'varve.pb.cc'],
  command: [protoc, '-I', contract_directory, '--cpp_out=lite:@OUTDIR@',
            contract_directory / 'varve.proto'])
protobuf_lite = dependency('protobuf-lite')
messages = declare_dependency(
  sources: lite_contract[0],
  dependencies: protobuf_lite,
  # A unity file would name the build's folder, and ccache could not share this between them.
  link_with: static_library('messages', lite_contract[1], cpp_args: '-w',
                            override_options: ['unity=off'],
                            dependencies: protobuf_lite, gnu_symbol_visibility: 'hidden'))

# All of it that is plain C++.
client_deps = [stored, messages, dependency('libnghttp2'), dependency('libssl'), dependency('libcrypto')]
client = declare_dependency(dependencies: client_deps, link_with: static_library('client',
  'connection.cc', 'fetcher.cc', 'import.cc', 'listeners.cc', 'members.cc', 'past.cc', 'sidecar.cc', 'stream.cc',
  'transports.cc', 'wait_policy.cc',
  dependencies: client_deps, gnu_symbol_visibility: 'hidden'))
