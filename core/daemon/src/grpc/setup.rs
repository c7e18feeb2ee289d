use std::sync::Arc;

use tonic::service::Routes;

use crate::core::Core;

pub(super) fn for_operator(_core: &Arc<Core>, routes: Routes) -> Routes {
    routes
}
