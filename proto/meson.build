contract = files('varve.proto')
contract_directory = meson.current_source_dir()

if get_option('sidecar')
  grpc = dependency('grpc++')
  protobuf = dependency('protobuf')
  generated = custom_target(
    input: contract,
    output: ['varve.pb.h', 'varve.grpc.pb.h', 'varve.pb.cc', 'varve.grpc.pb.cc', 'varve_pb2.py'],
    command: [protoc, '-I', contract_directory, '--cpp_out=@OUTDIR@', '--grpc_out=@OUTDIR@',
              '--python_out=@OUTDIR@',
              '--plugin=protoc-gen-grpc=' + find_program('grpc_cpp_plugin').full_path(),
              contract_directory / 'varve.proto'])
  health = custom_target(
    input: 'health.proto',
    output: ['health.pb.h', 'health.pb.cc'],
    command: [protoc, '-I', contract_directory, '--cpp_out=@OUTDIR@', 'health.proto'])
  health = static_library('health', health, cpp_args: '-w', dependencies: protobuf)
  rpc = declare_dependency(
    sources: [generated[0], generated[1]],
    link_with: [
      static_library('stubs', generated[3], cpp_args: '-w', dependencies: [grpc, protobuf],
                     override_options: lightly_optimized),
      static_library('messages', generated[2], cpp_args: '-w', dependencies: protobuf),
    ],
    dependencies: [grpc, protobuf])
endif
