//! The `Capture` service.

use switchboard_proto::v1::{capture_server::Capture, *};

service!(Capture(core) {
    fn start(request: CaptureRequest) -> CaptureState { core.gateway.captures.start(core.services(), request)? }
    fn stop(request: StopCaptureRequest) -> Empty {
        core.gateway.captures.stop();
        if request.erase {
            core.gateway.captures.erase(None);
        }
        Empty {}
    }
    fn list(paging: Paging) -> CapturedCalls { core.gateway.captures.list(&paging) }
    fn show(request: CaptureId) -> CapturedCall { core.gateway.captures.show(core.services(), &request.id)? }
});
