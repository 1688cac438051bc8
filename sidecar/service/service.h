// proto/varve.proto, carried out. Each stream is served by a thread of its own.
#pragma once

#include "proto/varve.grpc.pb.h"
#include "sidecar/io/local_disk.h"
#include "sidecar/tenant/registry.h"

namespace varve::service {

class Service final : public v1::Sidecar::Service {
 public:
  using Context = grpc::ServerContext;
  using Status = grpc::Status;
  template <typename Response, typename Request>
  using Stream = grpc::ServerReaderWriter<Response, Request>;

  Service(tenant::Registry& registry, const io::LocalDisk& disk, io::Path home)
      : registry_(registry), disk_(disk), home_(std::move(home)) {}

  // In data_calls.cc.
  Status GetPage(Context* context,
                 Stream<v1::GetPageResponse, v1::GetPageRequest>* stream) override;
  Status ListRelations(Context* context, const v1::ListRelationsRequest* request,
                       grpc::ServerWriter<v1::ListRelationsResponse>* writer) override;
  Status AppendWal(Context* context,
                   Stream<v1::AppendWalResponse, v1::AppendWalRequest>* stream) override;
  Status ReadWal(Context* context, const v1::ReadWalRequest* request,
                 grpc::ServerWriter<v1::WalChunk>* writer) override;
  Status PutSkeleton(Context* context, grpc::ServerReader<v1::PutSkeletonRequest>* reader,
                     v1::PutSkeletonResponse* response) override;
  Status GetSkeleton(Context* context, const v1::GetSkeletonRequest* request,
                     grpc::ServerWriter<v1::SkeletonPieces>* writer) override;

  // In control_calls.cc.
  Status Claim(Context* context, const v1::ClaimRequest* request,
               v1::ClaimResponse* response) override;
  Status BeginEpoch(Context* context, const v1::BeginEpochRequest* request,
                    v1::BeginEpochResponse* response) override;
  Status ImportTenant(Context* context, grpc::ServerReader<v1::ImportTenantRequest>* reader,
                      v1::ImportTenantResponse* response) override;
  Status GetStatus(Context* context, const v1::GetStatusRequest* request,
                   v1::GetStatusResponse* response) override;

 private:
  tenant::Registry& registry_;
  const io::LocalDisk& disk_;
  io::Path home_;
};

}  // namespace varve::service
