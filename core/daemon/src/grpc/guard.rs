//! The `Guard` service.

use switchboard_model::Error;
use switchboard_proto::v1::{guard_server::Guard, *};

use super::detached;
use crate::error::not_found;

service!(Guard(core) {
    fn list_marks(_: Empty) -> MarkList {
        let newest = Paging { limit: 100, ..Paging::default() };
        core.services().marks.list(&core.gateway.policy().registry, newest).await.map_err(Error::from)?
    }

    fn clear_mark(request: MarkName) -> ClearedMarks {
        let marks = core.services().marks.clone();
        let clearing = async move {
            match marks.clear(&request.name).await? {
                names if names.is_empty() => Err(not_found(format!("{} has no mark. See `sb marks`.", request.name))),
                names => Ok(ClearedMarks { names }),
            }
        };
        detached(clearing).await?
    }

    fn list_standing(_: Empty) -> StandingApprovals {
        StandingApprovals { approvals: core.gateway.approvals.standing.list(&core.gateway.policy()) }
    }

    fn add_standing(approval: StandingApproval) -> StandingApproval {
        let gateway = core.gateway.clone();
        detached(async move { gateway.approvals.standing.grant(&gateway.services, approval).await }).await?
    }

    fn end_standing(request: StandingIds) -> StandingApprovals {
        StandingApprovals { approvals: core.gateway.approvals.standing.end(&request.ids)? }
    }
});
