//! gRPC reflection. Its index takes megabytes and few ever ask, so it is made at the first question.

use std::sync::LazyLock;

use axum::{extract::Request, routing::any};
use switchboard_proto::DESCRIPTORS;
use tonic::service::Routes;
use tonic_reflection::server::Builder;
use tower::ServiceExt;

const PATHS: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];

static SERVICES: LazyLock<Routes> = LazyLock::new(|| {
    let builder = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let both = || Ok(Routes::new(builder().build_v1()?).add_service(builder().build_v1alpha()?));
    both().unwrap_or_else(|_: tonic_reflection::server::Error| Routes::default())
});

pub(super) fn add(routes: Routes) -> Routes {
    let answer = async |request: Request| SERVICES.clone().oneshot(request).await;
    PATHS.into_iter().fold(routes.into_axum_router(), |router, path| router.route(path, any(answer))).into()
}
