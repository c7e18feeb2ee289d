//! The `Join` service.

use switchboard_proto::v1::{join_server::Join, *};

service!(Join(core) {
    fn ask(request: JoinRequest) -> JoinStatus { core.ask_to_join(request)? }
});
