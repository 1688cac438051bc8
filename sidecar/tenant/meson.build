stored_messages += custom_target(
  input: 'metadata.proto',
  output: ['metadata.pb.h', 'metadata.pb.cc'],
  command: [protoc, '-I', meson.project_source_root(), '--cpp_out', meson.project_build_root(),
            meson.current_source_dir() / 'metadata.proto'])
