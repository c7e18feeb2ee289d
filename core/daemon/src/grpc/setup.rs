//! The `Setup` and `Doctor` services.

use switchboard_proto::v1::{doctor_server::Doctor, setup_server::Setup, *};

use super::detached;
use crate::doctor;

service!(Setup(core) {
    fn add_connectors(request: AddConnectorsRequest) -> AddConnectorsResponse {
        let core = core.clone();
        detached(async move { core.add_connectors(request).await }).await?
    }
    fn try_connector(request: ConnectorCandidate) -> ConnectorTrial { core.try_connector(request).await? }
    fn check_connector(request: CheckConnectorRequest) -> ConnectorTrial {
        core.check_connector(request).await?
    }
    fn compare_variables(request: CompareVariablesRequest) -> CompareVariablesResponse {
        core.compare_variables(request).await?
    }
    fn compare_shell(request: CompareShellRequest) -> CompareShellResponse {
        core.compare_shell(request).await?
    }
    fn remove_connector(request: ConnectorName) -> RemoveConnectorResponse {
        let core = core.clone();
        detached(async move { core.remove_connector(request.name).await }).await?
    }
});

service!(Doctor(core) {
    fn examine(_: Empty) -> Examination { Examination { checks: doctor::examine(core.clone()).await } }
});
